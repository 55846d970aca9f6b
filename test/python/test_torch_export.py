"""gradc.torch.export against eager PyTorch: in ONNX Runtime, and after training in gradc."""

import copy
import inspect
import io
import json
import random
import warnings

import gradc
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gradc.torch import export
from torch import nn
from torch.nn import functional
from torch.onnx import OperatorExportTypes, TrainingMode
from torch.utils.checkpoint import checkpoint
from torchvision.ops import StochasticDepth

from harness import gradc as command

RATE = 0.05


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


class Net(nn.Module):
    """Its forward is `function(self, x)`, and the keywords are its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def linear():
    return nn.Linear(4, 4)


def in_onnxruntime(proto, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}
    return session.run(None, feed)[0]


def evaluated(model, *inputs):
    with torch.no_grad():
        return copy.deepcopy(model).eval()(*inputs).numpy()


def exported(model, x, **options):
    """Every file is ordinary ONNX, with the outputs of eval mode."""
    proto = export(model, (x,), output_names=["y"], **options).model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert [each.domain for each in proto.opset_import] == [""]
    np.testing.assert_allclose(in_onnxruntime(proto, x), evaluated(model, x), rtol=1e-4, atol=1e-5)
    return proto


def roles(proto):
    (text,) = (item.value for item in proto.metadata_props if item.key == "gradc.roles")
    return json.loads(text)["tensors"]


def trainer_of(proto, **flags):
    with warnings.catch_warnings(action="error"):
        program = gradc.compile(proto, optimizer="sgd", **flags)
    return gradc.Trainer(program, threads=1, learning_rate=RATE, momentum=0, weight_decay=0)


def assert_trains_alike(model, x, proto=None, **flags):
    """After three steps, the outputs differ by a small share of what training has changed."""
    trainer = trainer_of(proto or exported(model, x), loss="mse", **flags)
    before = evaluated(model, x)
    target = torch.randn(before.shape)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for _ in range(3):
        trainer.step(x, target)
        optimizer.zero_grad()
        functional.mse_loss(model(x), target).backward()
        optimizer.step()
    after = evaluated(model, x)
    assert np.linalg.norm(trainer.infer(x)["y"] - after) < 1e-3 * np.linalg.norm(after - before)


def in_training(proto, x, **flags):
    return trainer_of(proto, **flags).forward(x).outputs["y"]


def test_each_parameter_keeps_its_name_layout_and_role():
    def forward(self, x):
        x = self.norm(self.conv(x) * self.one) + self.offsets
        return self.second(self.first(x).tanh()) * self.table

    first = linear()
    model = Net(
        forward,
        conv=nn.Conv1d(3, 3, 1),
        norm=nn.BatchNorm1d(3).eval(),
        first=first,
        second=copy.deepcopy(first),
        one=nn.Parameter(torch.ones(())),
        unused=nn.Parameter(torch.ones(2)),
        offsets=nn.Buffer(torch.randn(4)),
        table=torch.randn(4),
    )
    nn.init.zeros_(model.conv.bias)
    model.first.bias.requires_grad_(False)
    x = torch.randn(5, 3, 4)
    proto = exported(model, x)
    held = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    expected = {name: "parameter" for name, _ in model.named_parameters()} | {
        "first.bias": "frozen"
    }
    expected |= dict.fromkeys(["offsets", "norm.running_mean", "norm.running_var"], "buffer")
    assert {name: entry["role"] for name, entry in roles(proto).items()} == expected
    for name in expected:
        np.testing.assert_array_equal(held[name], model.state_dict()[name], strict=True)
    assert_trains_alike(model, x, proto)


def test_tied_weights_and_a_shared_layer_are_one_initializer():
    shared = linear()
    model = nn.Sequential(nn.Embedding(7, 4), shared, shared, nn.Linear(4, 7, bias=False))
    model[3].weight = model[0].weight
    ids = torch.randint(7, (3, 5))
    proto = exported(model, ids)
    aliases = {name: entry["aliases"] for name, entry in roles(proto).items()}
    assert aliases == {"0.weight": ["3.weight"], "1.weight": ["2.weight"], "1.bias": ["2.bias"]}
    assert_trains_alike(model, ids, proto)


def without_gradient(self, x):
    with torch.no_grad():
        gate = self.a(x).sigmoid_()
    return self.a(x) * gate


@pytest.mark.parametrize(
    "forward",
    [
        pytest.param(lambda self, x: self.a(x) * self.a(x).detach(), id="detach"),
        pytest.param(lambda self, x: self.a(x) @ self.a.weight.data, id="data"),
        pytest.param(lambda self, x: self.a(x) * torch.tensor(self.a(x)), id="copy"),
        pytest.param(without_gradient, id="no_grad"),
        pytest.param(lambda self, x: checkpoint(self.a, x, use_reentrant=False), id="checkpoint"),
        pytest.param(lambda self, x: checkpoint(self.a, self.a(x), use_reentrant=True), id="again"),
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct", "ignore:None of the inputs")
def test_gradients_stop_where_they_do_in_pytorch(forward):
    assert_trains_alike(Net(forward, a=linear()), torch.randn(5, 4))


def test_a_frozen_parameter_that_is_thawed_still_stops_at_detach():
    model = Net(lambda self, x: self.a(x) * self.a(x).detach(), a=linear()).requires_grad_(False)
    x = torch.randn(5, 4)
    proto = exported(model, x)
    assert_trains_alike(model.requires_grad_(), x, proto, train="a.*")


def test_a_branch_of_cond_keeps_its_cut():
    def forward(self, x):
        y = self.a(x)
        return torch.cond(x.sum() > 0, lambda y: self.b(y) * y.detach(), torch.sin, (y,))

    assert_trains_alike(Net(forward, a=linear(), b=linear()), torch.rand(5, 4))


def test_a_branch_within_a_branch_keeps_its_cut():
    def forward(self, x):
        def inner(y):
            return torch.cond(x.max() < 2, lambda y: self.b(y) * y.detach(), torch.cos, (y,))

        return torch.cond(x.sum() > 0, inner, torch.sin, (self.a(x),))

    assert_trains_alike(Net(forward, a=linear(), b=linear()), torch.rand(5, 4))


def test_a_tiny_epsilon_is_kept():
    exported(Net(lambda self, x: x / (x.abs() + 1e-12)), torch.tensor([0.0, 1e-12, 1.0]))


@pytest.mark.parametrize("options", [{"padding_idx": -2}, {"scale_grad_by_freq": True}], ids=str)
def test_embedding_options(options):
    model = nn.Sequential(nn.Embedding(4, 4, **options), linear())
    assert_trains_alike(model, torch.tensor([[0, 2, 2, 1], [3, 2, 0, 0]]))


@pytest.mark.parametrize(
    "options", [{"momentum": 0.4}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_batch_norm(options):
    model = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4, **options), linear())
    assert_trains_alike(model, torch.randn(5, 3, 4))


def test_batch_norm_of_a_weight():
    def forward(self, x):
        weight = self.a.weight[None]
        weight = functional.batch_norm(weight, None, None, self.a.bias, training=True, momentum=0.0)
        return x @ weight[0]

    assert_trains_alike(Net(forward, a=linear()).eval(), torch.randn(5, 4))


def two_norms():
    return nn.Sequential(linear(), nn.BatchNorm1d(4), nn.Tanh(), linear(), nn.BatchNorm1d(4))


def test_each_module_keeps_its_own_mode():
    def scaled():
        return Net(lambda self, x: x * 2 + 1 if self.training else x.sin())

    model = nn.Sequential(scaled(), two_norms(), scaled(), nn.Dropout(), scaled())
    for part in (model[1][1], model[2], model[3]):
        part.eval()
    assert_trains_alike(model, torch.randn(6, 4))


def test_flags_turn_on_batch_norm_in_the_export_of_an_eval_model():
    model, x = two_norms().eval(), torch.randn(6, 4)
    proto = exported(model, x)
    assert_trains_alike(copy.deepcopy(model), x, proto)
    assert_trains_alike(model.train(), x, proto, batch_norm="train")


@pytest.mark.parametrize("mode", [TrainingMode.TRAINING, TrainingMode.EVAL])
def test_the_training_argument_sets_the_mode_of_the_file_only(mode):
    trains = mode == TrainingMode.TRAINING
    model, x = two_norms().train(not trains), torch.randn(6, 4)
    proto = exported(model, x, training=mode)
    assert all(module.training != trains for module in model.modules())
    assert_trains_alike(model.train(trains), x, proto)


def floored_drop_path(self, x):
    return x / 0.75 * (0.75 + torch.rand(len(x), 1, 1, 1)).floor() if self.training else x


def attention(self, x):
    """Even weights over values that are the identity, so the result is the mask."""
    values = torch.eye(4).expand_as(x) * 4
    ratio = 0.25 if self.training else 0
    return functional.scaled_dot_product_attention(x, x, values, dropout_p=ratio)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(
    ("layer", "shared_axes"),
    [
        pytest.param(nn.Dropout(0.25), (), id="dropout"),
        pytest.param(nn.Dropout2d(0.25), (2, 3), id="channels"),
        pytest.param(StochasticDepth(0.25, "row"), (1, 2, 3), id="bernoulli-depth"),
        pytest.param(Net(floored_drop_path), (1, 2, 3), id="floored-depth"),
        pytest.param(Net(attention), (), id="attention"),
    ],
)
def test_what_is_dropped_and_when(layer, shared_axes, training):
    parts = {"layer": layer, "one": nn.Parameter(torch.ones(()))}
    model = Net(lambda self, x: self.layer(x) * self.one, **parts).train(training)
    x = torch.ones(400, 2, 4, 4)
    proto = exported(model, x)
    assert not {"Where", "RandomUniformLike"} & {node.op_type for node in proto.graph.node}
    on, off = ({}, {"dropout": "off"}) if training else ({"dropout": "train"}, {})
    np.testing.assert_allclose(in_training(proto, x, **off), x, rtol=1e-5)
    trainer = trainer_of(proto, **on)
    np.testing.assert_allclose(trainer.infer(x)["y"], x, rtol=1e-5)
    y = trainer.forward(x).outputs["y"]
    kept = y != 0
    np.testing.assert_allclose(y[kept], 1 / 0.75, rtol=1e-5)
    assert kept.mean() == pytest.approx(0.75, abs=0.08)
    uniform = tuple(axis for axis in range(4) if (kept.all(axis) == kept.any(axis)).all())
    assert uniform == shared_axes


def test_noise_that_only_training_adds():
    def forward(self, x):
        return self.a(x) + 3 * torch.randn_like(x) if self.training else self.a(x)

    model, x = Net(forward, a=linear()), torch.randn(500, 4)
    trainer = trainer_of(exported(model, x))
    np.testing.assert_allclose(trainer.infer(x)["y"], evaluated(model, x), atol=1e-5)
    noise = trainer.forward(x).outputs["y"] - evaluated(model, x)
    assert noise.std() == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Net(lambda self, x: self.a(x, x, x)[0], a=nn.MultiheadAttention(4, 2, 0.3)),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.3, batch_first=True),
        lambda: Net(lambda self, x: self.a(x)[0], a=nn.LSTM(4, 4, 2, dropout=0.3)),
    ],
    ids=["MultiheadAttention", "TransformerEncoderLayer", "LSTM"],
)
def test_dropout_within_pytorchs_layers(make):
    model, x = make(), torch.randn(64, 3, 4)
    proto = exported(model, x)
    assert "Where" not in {node.op_type for node in proto.graph.node}
    with torch.no_grad():
        noise = np.mean([(model(x).numpy() - evaluated(model, x)) ** 2 for _ in range(20)])
    trainer = trainer_of(proto)
    ours = np.mean(
        [(trainer.forward(x).outputs["y"] - evaluated(model, x)) ** 2 for _ in range(20)]
    )
    assert ours == pytest.approx(noise, rel=0.2)
    assert_trains_alike(model.eval(), x, proto, dropout="off")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(4, 3, batch_first=True),
        lambda: nn.RNN(4, 3, nonlinearity="relu", bias=False, batch_first=True),
    ],
    ids=["LSTM", "GRU", "RNN"],
)
def test_recurrent_layers_take_any_number_of_steps(make):
    def forward(self, x):
        y, state = self.layer(x)
        return y + (state[1] if isinstance(state, tuple) else state).mean((0, 2))[:, None, None]

    model = Net(forward, layer=make())
    proto = exported(model, torch.randn(2, 5, 4), dynamic_shapes={"x": {0: "batch", 1: "steps"}})
    ranges = {"batch": (1, 4), "steps": (1, 9)}
    assert_trains_alike(model, torch.randn(3, 8, 4), proto, dim=ranges)


def test_composites_are_still_recognised(tmp_path):
    model = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    export(model, torch.randn(2, 5, 8), tmp_path / "m.onnx")
    graph = command("compile", tmp_path / "m.onnx", "--loss", "mse", "--emit", "graph").stdout
    step = graph.split("graph.entry @step")[1].split("graph.entry")[0]
    for op in ("attention", "normalize", "activation gelu"):
        assert f"graph.{op} " in step


def layer_drop(self, x):
    return x if self.training and torch.rand([]) < self.chance else self.inner(x)


def test_layer_drop_that_never_drops():
    assert_trains_alike(Net(layer_drop, inner=linear(), chance=0.0), torch.randn(5, 4))


def test_an_eval_model_keeps_the_dropout_around_what_cannot_be_kept():
    inner = nn.Sequential(linear(), StochasticDepth(0.5, "row"))
    model, x = Net(layer_drop, inner=inner, chance=0.1).eval(), torch.randn(200, 4)
    y = in_training(exported(model, x), x, dropout="train")
    assert (y == 0).all(1).mean() == pytest.approx(0.5, abs=0.15)


class Snap(torch.autograd.Function):
    """Its gradient is neither that of its forward nor the identity."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.sign() + x

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient.masked_fill(x.abs() > 1, 0) * ctx.factor, None


def test_an_elementwise_custom_backward():
    model = nn.Sequential(linear(), Net(lambda self, x: Snap.apply(x, -2.0)), linear())
    assert_trains_alike(model, torch.randn(5, 4))


def test_a_stored_apply_keeps_its_backward_or_is_refused_where_it_is_built_in():
    snap = Snap.apply
    model = nn.Sequential(linear(), Net(lambda self, x: snap(x, -2.0)), linear())
    if inspect.isbuiltin(snap):
        with pytest.raises(gradc.Error, match="function Snap would be lost"):
            exported(model, torch.randn(5, 4))
    else:
        assert_trains_alike(model, torch.randn(5, 4))


def test_hooks_that_a_first_call_adds_are_taken_back():
    def forward(self, x):
        if not self.ready:
            self.a.register_forward_hook(lambda module, args, y: 2 * y)
            self.ready = True
        return self.a(x)

    assert_trains_alike(Net(forward, a=linear(), ready=False), torch.randn(5, 4))


class Clip(Snap):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-10, 10), None


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient.flip(0)


def hooked(self, x):
    x.register_hook(torch.neg)
    return x


def with_hook(register):
    layer = linear()
    register(layer)
    return layer


def averaging(self, x):
    self.mean = 0.9 * self.mean + 0.1 * x.mean(0).detach()
    return x - self.mean


def doubling_after_detach(self, x):
    detached = x.detach().flatten()
    return x.mul_(2) + detached.view_as(x)


def sharing_memory():
    first, second = linear(), linear()
    second.weight.data = first.weight.data
    return Net(lambda self, x: self.a(x) + self.b(x), a=first, b=second)


REFUSED = {
    "custom autograd function Reverse": lambda: Net(lambda self, x: Reverse.apply(x)),
    "custom autograd function Clip": lambda: Net(lambda self, x: Clip.apply(x, 1)),
    "gradient hook": lambda: Net(hooked),
    "its gradient hook": lambda: with_hook(lambda layer: layer.weight.register_hook(torch.neg)),
    "hold its gradient": lambda: with_hook(lambda layer: layer.register_full_backward_hook(print)),
    "updates its tensor 'mean'": lambda: Net(averaging, mean=nn.Buffer(torch.zeros(4))),
    "updates its tensor 'n'": lambda: Net(
        lambda self, x: x + self.n.data.add_(1), n=nn.Buffer(torch.zeros(4))
    ),
    "state between calls": lambda: Net(averaging, mean=torch.zeros(4)),
    "in place under no_grad": lambda: Net(
        lambda self, x: x + self.w.data.clamp_(0, 1), w=nn.Parameter(torch.ones(4))
    ),
    "in training mode: .* LayerDrop.* eval": lambda: Net(layer_drop, inner=linear(), chance=0.1),
    "original has changed": lambda: Net(doubling_after_detach),
    "Python or NumPy": lambda: Net(lambda self, x: x * random.random()),
    "Give it a momentum": lambda: nn.BatchNorm1d(4, momentum=None),
    "instance norm": lambda: nn.InstanceNorm1d(5, track_running_stats=True),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_module(reason, tmp_path):
    model = nn.Sequential(linear(), nn.Sequential(REFUSED[reason]()), linear())
    state = random.getstate()
    with pytest.raises(gradc.Error, match=rf"cannot export '1\.0' \(\w+\).*{reason}"):
        export(model, torch.randn(5, 4), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
    assert random.getstate() == state
    assert all(module.training and not module._forward_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (sharing_memory, "'b.weight' and 'a.weight' are two parameters in the same memory"),
        (lambda: Net(lambda self, x: (x, -x) if self.training else x), "outputs differ"),
        (
            lambda: Net(lambda self, x: x * self.held[0], held=[nn.Parameter(torch.ones(4))]),
            "not among the model's parameters",
        ),
    ],
)
def test_refusals_of_the_whole(make, reason):
    with pytest.raises(gradc.Error, match=reason):
        export(make(), torch.randn(5, 4))


@pytest.mark.parametrize(
    "options",
    [
        {"export_params": False},
        {"opset_version": 13},
        {"operator_export_type": OperatorExportTypes.ONNX_ATEN_FALLBACK},
    ],
)
def test_arguments_that_would_lose_something(options):
    with pytest.raises(gradc.Error, match=next(iter(options))):
        export(linear(), torch.randn(5, 4), **options)


def test_the_export_leaves_no_trace(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("PATH", "")
    model = nn.Sequential(two_norms(), nn.Dropout(), StochasticDepth(0.5, "row"))
    model[0][1].eval().requires_grad_(False)
    x = torch.randn(5, 4)
    before, random_state = copy.deepcopy(model), torch.get_rng_state()
    with warnings.catch_warnings(action="error"), torch.no_grad():
        export(model, x, tmp_path / "m.onnx", verify=True)
    assert capfd.readouterr() == ("", "")
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    for ours, right in zip(model.modules(), before.modules(), strict=True):
        assert ours.training == right.training
    for ours, right in zip(model.parameters(), before.parameters(), strict=True):
        assert ours.requires_grad == right.requires_grad
    assert not x.requires_grad
    written = (tmp_path / "m.onnx").read_bytes()
    assert b".py" not in written
    assert b"['', '0', '0.3', " in written


def test_outputs_that_repeat_or_are_inputs_keep_their_names():
    def forward(self, x):
        y = self.a(x)
        return x, self.a.weight, y, y, y if self.training else -y, -y

    model = Net(forward, a=linear())
    program = export(model, torch.randn(5, 4), output_names=list("pqrstu"), verify=True)
    onnx.checker.check_model(program.model_proto, full_check=True)
    assert [each.name for each in program.model.graph.outputs] == list("pqrstu")


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = linear()

    def forward(self, x, skipped=None, pair=(), factor=1):
        return {"sum": self.a(x) * factor + pair[0] - pair[1], "none": skipped}


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": {"pair": [{0: "n"}, None], "factor": None, "x": {0: "n"}}},
        {"dynamic_shapes": [{0: torch.export.Dim("n")}, [{0: "n"}, None], None]},
        {"dynamic_axes": {"y": {0: "n"}, "pair_0": {0: "n"}, "x": {0: "n"}}, "dynamo": False},
    ],
    ids=["by-name", "by-position", "axes"],
)
def test_keywords_and_dynamic_axes(options):
    model, file = Several(), io.BytesIO()
    kwargs = {"factor": 3, "pair": [torch.randn(2, 4), torch.randn(4)]}
    export(model, (torch.randn(2, 4),), f=file, kwargs=kwargs, output_names=["y"], **options)
    proto = onnx.load_from_string(file.getvalue())
    first_axes = [each.type.tensor_type.shape.dim[0] for each in proto.graph.input]
    assert [each.name for each in proto.graph.input] == ["x", "pair_0", "pair_1"]
    assert [axis.dim_param or axis.dim_value for axis in first_axes] == ["n", "n", 4]
    x, *pair = torch.randn(5, 4), torch.randn(5, 4), torch.randn(4)
    expected = model(x, pair=pair, factor=3)["sum"].detach()
    np.testing.assert_allclose(in_onnxruntime(proto, x, *pair), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"opset_version": 14},
        {"opset_version": 23},
        {"optimize": False},
        {"keep_initializers_as_inputs": True, "do_constant_folding": False},
    ],
    ids=str,
)
def test_options_keep_the_meaning(options):
    def forward(self, x):
        x = functional.layer_norm(torch.cat(self.norms(x).chunk(2, 1)[::-1], 1), [4]) + x.amax(0)
        return x * x.detach() - x.mean(1, keepdim=True) if self.training else x

    model, x = Net(forward, norms=two_norms()), torch.randn(6, 4)
    proto = exported(model, x, **options)
    assert proto.opset_import[0].version == options.get("opset_version", 20)
    assert (len(proto.graph.input) > 1) == ("keep_initializers_as_inputs" in options)
    assert_trains_alike(model, x, proto)


@pytest.mark.parametrize("external", [True, False])
def test_external_data(external, tmp_path):
    model = nn.Linear(40, 40).eval()
    export(model, torch.randn(2, 40), tmp_path / "m.onnx", external_data=external)
    assert (tmp_path / "m.onnx.data").exists() == external
    x = torch.randn(2, 40)
    y = in_onnxruntime(onnx.load(tmp_path / "m.onnx"), x)
    np.testing.assert_allclose(y, evaluated(model, x), atol=1e-5)
