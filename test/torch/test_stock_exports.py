"""What each of PyTorch's exporters does to a model, and what gradc restores or names."""

import copy

import onnx
import pytest
import torch
from reference import EXPORTERS, export
from three_steps import three_steps
from torch import nn
from torch.nn import functional
from torchvision.ops import StochasticDepth

from harness import gradc, inspect, refusal


class Net(nn.Module):
    """Its forward is a function of the module and the input."""

    def __init__(self, function, buffers=None, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def linear():
    return nn.Linear(8, 8)


def zeroed(layer):
    nn.init.zeros_(layer.bias)
    return layer


def clones(layer, function):
    return Net(function, one=layer, two=copy.deepcopy(layer))


def decoder():
    layer = nn.TransformerDecoderLayer(8, 2, 16, 0.0, batch_first=True)
    return Net(lambda m, x: m.layers(x, x.flip(1)), layers=nn.TransformerDecoder(layer, 2))


def tied_language_model():
    words, head = nn.Embedding(11, 8, padding_idx=0), nn.Linear(8, 11, bias=False)
    head.weight = words.weight
    return nn.Sequential(words, linear(), head)


def scaled_block():
    def forward(m, x):
        return x + m.fc(m.norm(x)) * m.gamma

    return Net(forward, norm=nn.LayerNorm(8), fc=linear(), gamma=torch.ones(8))


RESTORED = {
    "cloned encoder layers": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 3, enable_nested_tensor=False
    ),
    "cloned decoder layers": decoder,
    "cloned LSTMs": lambda: clones(
        nn.LSTM(8, 8, batch_first=True), lambda m, x: m.two(m.one(x)[0])[0]
    ),
    "cloned convolutions": lambda: clones(nn.Conv1d(5, 5, 1), lambda m, x: m.two(m.one(x).relu())),
    "cloned heads": lambda: clones(
        nn.Sequential(linear(), nn.Tanh(), linear()), lambda m, x: m.one(x) + 2 * m.two(x)
    ),
    "cloned branches of a sum": lambda: clones(linear(), lambda m, x: m.one(x) + m.two(x)),
    "a layer called twice": lambda: Net(
        lambda m, x: m.down(m.up(m.down(m.up(x)).relu())),
        up=nn.Linear(8, 200),
        down=nn.Linear(200, 8),
    ),
    "a layer on rows and on sequences": lambda: Net(
        lambda m, x: m.fc(x) + m.fc(x[:, 0])[:, None], fc=linear()
    ),
    "an LSTM called twice": lambda: Net(
        lambda m, x: m.rnn(m.rnn(x)[0])[0], rnn=nn.LSTM(8, 8, batch_first=True)
    ),
    "a tied autoencoder": lambda: Net(
        lambda m, x: functional.linear(m.fc(x).tanh(), m.fc.weight.t()), fc=nn.Linear(8, 6)
    ),
    "a tied language model": tied_language_model,
    "zero biases": lambda: nn.Sequential(
        zeroed(nn.ConvTranspose1d(5, 4, 2)),
        zeroed(nn.Conv1d(4, 4, 2)),
        zeroed(nn.Linear(8, 1)),
        nn.Flatten(),
        zeroed(nn.Linear(4, 2)),
    ),
    "norms with and without weights": lambda: nn.Sequential(
        linear(), nn.LayerNorm(8, elementwise_affine=False), linear(), nn.LayerNorm(8, bias=False)
    ),
    "two norms of one tensor": lambda: Net(
        lambda m, x: m.a(m.first(x)) + m.b(m.second(x)),
        a=linear(),
        b=linear(),
        first=nn.LayerNorm(8),
        second=nn.LayerNorm(8),
    ),
    "fixed statistics": lambda: Net(
        lambda m, x: m.fc((x - m.mean) / m.std),
        {"mean": torch.randn(8), "std": torch.rand(8) + 1},
        fc=linear(),
    ),
}
DETACHED = {
    "straight through": lambda m, x: (z := m.a(x)) + (z.round() - z).detach(),
    "times itself": lambda m, x: (z := m.a(x)) * z.detach(),
    "into a layer": lambda m, x: m.b((z := m.a(x)).detach()) + z,
    "into a list": lambda m, x: torch.cat([(z := m.a(x)).detach(), m.b(z)], 1),
    "a parameter": lambda m, x: m.a(x) * m.a.bias.detach(),
    "a target": lambda m, x: functional.mse_loss(m.b(z := m.a(x)), z.detach(), reduction="none"),
}
ONLY_LISTED = {
    "layer scales": lambda: nn.Sequential(scaled_block(), scaled_block()),
    "a fresh factor and term": lambda: Net(
        lambda m, x: (z := m.fc(x)) + m.weight.view(1, 1, 8) * z + m.bias.view(1, 1, 8),
        fc=linear(),
        weight=torch.zeros(8),
        bias=torch.zeros(8),
    ),
    "a buffer in a product": lambda: Net(
        lambda m, x: m.fc(x @ m.basis), {"basis": torch.randn(8, 8)}, fc=linear()
    ),
    "a buffer like a fresh bias": lambda: Net(
        lambda m, x: m.fc(x + m.shift), {"shift": torch.zeros(8)}, fc=zeroed(linear())
    ),
}


def outcome(module, folder, exporter, **options):
    first = next(module.children())
    x = torch.randint(4, (3, 5)) if isinstance(first, nn.Embedding) else torch.randn(3, 5, 8)
    return three_steps(module, {"x": x}, export(module, {"x": x}, folder, exporter, **options))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", RESTORED)
def test_it_trains_as_written(name, exporter, tmp_path):
    outcome(RESTORED[name]().eval(), tmp_path, exporter).assert_right()


@pytest.mark.parametrize("name", ONLY_LISTED)
def test_the_list_of_parameters_settles_it(name, tmp_path):
    outcome(ONLY_LISTED[name]().eval(), tmp_path, "dynamo").assert_right()


@pytest.mark.parametrize("name", ONLY_LISTED)
def test_without_that_list_it_is_in_doubt(name, tmp_path):
    outcome(ONLY_LISTED[name]().eval(), tmp_path, "torchscript").assert_names("may be")


@pytest.mark.parametrize(
    ("name", "optimize"), [*((name, True) for name in DETACHED), ("straight through", False)]
)
def test_detach_stops_the_gradient(name, optimize, tmp_path):
    module = Net(
        DETACHED[name], a=linear(), b=linear() if name.startswith(("into", "a t")) else None
    )
    outcome(module.eval(), tmp_path, "dynamo", optimize=optimize).assert_right()


@pytest.mark.parametrize("make", [decoder, lambda: Net(DETACHED["times itself"], a=linear())])
def test_the_export_trains_on_as_its_model_did(make, tmp_path):
    module, inputs = make().eval(), {"x": torch.randn(3, 5, 8)}
    gradc("compile", export(module, inputs, tmp_path, "dynamo"), "-o", tmp_path / "net")
    weights = ["--checkpoint", tmp_path / "net" / "model.safetensors"]
    gradc("export", tmp_path / "net", *weights, "-o", tmp_path / "again.onnx")
    onnx.checker.check_model(tmp_path / "again.onnx")
    three_steps(module, inputs, tmp_path / "again.onnx").assert_right()


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda m, x: m.fc(x) + m.alpha * x, "alpha"), (lambda m, x: m.fc(x) * m.rate.exp(), "rate")],
)
def test_a_parameter_that_the_file_has_lost_is_named(function, name, tmp_path):
    value = torch.tensor(1.0) if name == "alpha" else torch.randn(8)
    module = Net(function, fc=linear(), **{name: value}).eval()
    outcome(module, tmp_path, "dynamo").assert_names(f"'{name}'", "gradc.torch.export")
    assert inspect(tmp_path / "model-dynamo.onnx")["lost_parameters"] == [name]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_folded_batch_norm_is_named(exporter, tmp_path):
    module = nn.Sequential(nn.Conv1d(5, 4, 1), nn.BatchNorm1d(4)).eval()
    outcome(module, tmp_path, exporter).assert_names(
        "'1.weight'" if exporter == "dynamo" else "norm"
    )


def test_a_buffer_whose_update_was_dropped_is_refused(tmp_path):
    def forward(m, x):
        y = m.fc(x) - m.centre
        m.centre.mul_(0.9).add_(0.1 * y.detach().mean((0, 1)))
        return y

    module = Net(forward, {"centre": torch.randn(8)}, fc=linear())
    compile_it = ["compile", export(module, {"x": torch.randn(3, 5, 8)}, tmp_path, "dynamo")]
    assert "updates its buffer 'centre'" in refusal(*compile_it, "-o", tmp_path / "net")
    gradc(*compile_it, "-o", tmp_path / "net", "--freeze", "centre")


def in_training_mode(exporter):
    mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    return {} if exporter == "dynamo" else mode


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_batch_norm_keeps_its_mode_and_pytorchs_variance(exporter, tmp_path):
    module = nn.Sequential(linear(), nn.ReLU(), nn.BatchNorm1d(5)).train()
    x = {"x": torch.randn(3, 5, 8)}
    path = export(copy.deepcopy(module), x, tmp_path, exporter, **in_training_mode(exporter))
    for tensor in onnx.load(path).graph.initializer:
        if "running" in tensor.name:  # The older exporter has run the model once.
            module.get_buffer(tensor.name).copy_(torch.tensor(onnx.numpy_helper.to_array(tensor)))
    three_steps(module, x, path).assert_right()


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_stochastic_depth_is_a_dropout(exporter, tmp_path):
    module = Net(lambda m, x: x + m.drop(m.fc(x)), fc=linear(), drop=StochasticDepth(0.3, "row"))
    x = {"x": torch.randn(3, 5, 8)}
    path = export(module.train(), x, tmp_path, exporter, **in_training_mode(exporter))
    three_steps(module.eval(), x, path, "--dropout", "off").assert_right()
    ops = {node.op_type for node in onnx.load(path.with_suffix(".net") / "model.export").graph.node}
    assert "Dropout" in ops
    assert not [op for op in ops if op.startswith(("Random", "Bernoulli"))]
