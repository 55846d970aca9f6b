"""gradc.torch.wrap against eager PyTorch."""

import copy
import gc
import inspect
import pickle
import random

import gradc
import pytest
import torch
import transformers
from gradc.torch import _build, _compiled, report, unwrap, wrap
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def pair(model, **options):
    return wrap(copy.deepcopy(model), **options), model


def compiled_paths(model):
    return {path for path, entry in report(model).items() if entry.compiled}


def total(result):
    """A loss that gives each element of each output a weight of its own."""
    tensors = [x for x in pytree.tree_leaves(result) if getattr(x, "requires_grad", False)]
    return sum((x.flatten() * torch.arange(x.numel()).cos()).sum() for x in tensors)


def assert_same(models, *args, loss=total, **kwargs):
    """Outputs, the gradients of all parameters and arguments, and buffers."""
    seen = []
    for model in models:
        own_args, own_kwargs = copy.deepcopy((args, kwargs))
        model.zero_grad()
        result = model(*own_args, **own_kwargs)
        if torch.is_grad_enabled():
            loss(result).backward()
        leaves = [*model.parameters(), *pytree.tree_leaves((own_args, own_kwargs))]
        outputs, structure = pytree.tree_flatten(result)
        others = [x for x in outputs if not isinstance(x, torch.Tensor)]
        tensors = [x for x in outputs if isinstance(x, torch.Tensor)]
        gradients = [x.grad for x in leaves if isinstance(x, torch.Tensor)]
        facts = structure, others, [x.requires_grad for x in tensors]
        seen.append((facts, (tensors, gradients, dict(model.named_buffers()))))
    assert seen[0][0] == seen[1][0]
    torch.testing.assert_close(seen[0][1], seen[1][1], rtol=1e-4, atol=2e-5)


def mlp(width=8):
    return nn.Sequential(nn.Linear(width, 12), nn.GELU(), nn.Linear(12, width))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([mlp(), nn.Linear(8, 8)])

    def forward(self, x):
        return self.experts[0](x) if x[0, 0, 0] > 0 else self.experts[1](x)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(8, 3), nn.Linear(8, 2)
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x, *, pooling, extras):
        x = x.mean(1) if pooling == "mean" else x.amax(1)
        left = self.left(x) * extras["scale"][0]
        return {"left": left, "right": (self.right(x), left.argmax(1), None, pooling)}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        with torch.no_grad():
            size = x.abs().mean()
        return x + self.layer(x.detach()) * size + x.data.square() * x.split(3, -1)[2][..., 1:]


class Checkpointed(nn.Module):
    def __init__(self, block, reentrant=False):
        super().__init__()
        self.block, self.reentrant = block, reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Embedding(11, 8, padding_idx=0), Residual())
        self.shared = mlp()
        self.gate = Gate()
        self.saver = Checkpointed(mlp())
        self.again = self.shared
        self.heads = Heads()

    def forward(self, ids, sign, pooling="mean"):
        x = self.shared(self.stem(ids))
        x = self.gate(x * sign * x[0, 0, 0].sign())
        x = self.again(self.saver(x)[:, 1:])
        return self.heads(x, pooling=pooling, extras={"scale": [x.sum()]})


def test_model_is_wrapped_at_its_largest_compilable_submodules():
    models = pair(Everything())
    ids = torch.tensor([[3, 0, 3, 7], [0, 0, 10, 1]])
    assert_same(models, ids, 1)
    assert "not been called" in report(models[0])["gate.experts.1"].reason
    assert_same(models, ids, -1, pooling="max")
    assert_same(models, ids.flip(1), 1, loss=lambda result: result["right"][0].sum())
    assert models[0].heads.left.weight.grad is None

    largest = {
        "stem",
        "shared",
        "again",
        "gate.experts.0",
        "gate.experts.1",
        "saver.block",
        "heads",
    }
    assert compiled_paths(models[0]) == largest
    reasons = {path: entry.reason for path, entry in report(models[0]).items()}
    assert "checkpointing" in reasons.pop("") and "checkpointing" in reasons.pop("saver")
    line = inspect.getsourcelines(Gate.forward)[1] + 1
    assert f"values in a tensor (test_torch_wrap.py:{line})" in reasons.pop("gate")
    assert "container" in reasons.pop("gate.experts")
    for path in reasons.keys() - largest:
        assert reasons[path].removeprefix("it is part of the compiled ").strip("'") in largest


def test_parameters_stay_pytorch_s_own():
    eager = nn.Sequential(
        nn.Conv2d(2, 5, 3), nn.BatchNorm2d(5), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(20, 3)
    )
    model = copy.deepcopy(eager)
    parameters = list(model.parameters())
    assert wrap(model) is model and list(map(id, model.parameters())) == list(map(id, parameters))
    assert inspect.signature(model.forward) == inspect.signature(eager.forward)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, eager)]
    for _ in range(3):
        assert_same((model, eager), torch.randn(3, 2, 4, 4))
        for optimizer in optimizers:
            optimizer.step()
    assert list(model.state_dict()) == list(eager.state_dict())
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=1e-4, atol=2e-5)

    eager[4].reset_parameters()
    model.load_state_dict(copy.deepcopy(eager.state_dict()), assign=True)
    x = torch.randn(3, 2, 4, 4)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_same((model.eval(), eager.eval()), x)
    assert compiled_paths(model) == {""}
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with torch.no_grad():
            twin[4].bias += 1
            torch.testing.assert_close(twin(x), model(x) + 1)
        assert compiled_paths(twin) == {""}
    assert "forward" not in vars(unwrap(model))


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.options, self.shift = {"scale": 2.0}, torch.ones(8)

    def forward(self, x):
        return super().forward(x) * self.options["scale"] + self.shift


def test_changes_compile_again_and_then_fall_back():
    models = pair(nn.Sequential(Scaled()), max_variants=3)
    x = torch.randn(2, 8)
    for change in (
        lambda layer: None,
        lambda layer: layer.shift.mul_(3),
        lambda layer: layer.options.update(scale=-1.0),
        lambda layer: layer.weight.requires_grad_(False),
    ):
        for model in models:
            change(model[0])
        assert_same(models, x)
    assert compiled_paths(models[0]) == {""}
    assert_same(models, torch.randn(5, 8))
    assert compiled_paths(models[0]) == set()
    assert "max_variants=3" in report(models[0])[""].reason


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer, self.calls = function, nn.Linear(8, 8), []

    def forward(self, x):
        return self.function(self, self.layer(x))


OUTSIDE = torch.ones(8, requires_grad=True)


def traced_otherwise(self, x):
    return x * (2 if torch.compiler.is_exporting() else 3)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda self, x: Reverse.apply(x), "custom autograd function Reverse"),
        (lambda self, x: x * 2 if x.sum().item() > 0 else x, "depends on the values"),
        (lambda self, x: x * float(x.detach().numpy().max()), "depends on the values"),
        (lambda self, x: x[x > 0], "shape of an output depends"),
        (lambda self, x: x[x > -99], "shape of an output depends"),
        (lambda self, x: x * torch.arange((x > 0).sum()).sum(), "gradc cannot compile it"),
        (lambda self, x: x * random.randint(1, 2) ** 0, "random numbers from Python"),
        (lambda self, x: x + 0 * torch.rand(8), "other than dropout's"),
        (lambda self, x: x * len(self.calls.append(0) or self.calls), "attribute 'calls'"),
        (lambda self, x: x * vars(self).setdefault("first", x.detach()), "attribute 'first'"),
        (lambda self, x: x.register_hook(torch.neg) and x, "register_hook"),
        (lambda self, x: x * OUTSIDE, "neither an argument nor its own"),
        (lambda self, x: torch.linalg.eigvalsh(x.T @ x + torch.diag(torch.arange(8.0))), "ONNX"),
        (traced_otherwise, "differs from PyTorch's"),
    ],
)
def test_what_an_export_would_get_wrong_stays_in_pytorch(function, reason):
    models = pair(Calling(function))
    for _ in range(2):
        assert_same(models, torch.randn(3, 8, requires_grad=True))
    assert reason in report(models[0])[""].reason
    assert report(models[0])["layer"].compiled


def test_calls_that_cannot_be_compiled_say_why():
    x = torch.randn(3, 8, requires_grad=True)
    for model, argument, reason in [
        (nn.ReLU(inplace=True), x.clone(), "changes an argument in place"),
        (nn.Flatten(0), x, "view"),
        (nn.Identity(), x, "computes no tensor"),
        (nn.Identity(), object(), "argument of type object"),
        (nn.Embedding(3, 2, sparse=True), torch.tensor([1]), "sparse gradient"),
        (nn.Tanh(), torch.ones(2, dtype=torch.complex64), "complex64"),
    ]:
        wrap(model)(argument)
        assert reason in report(model)[""].reason

    model = wrap(nn.Sequential(nn.Linear(8, 8)))
    with torch.autocast("cpu"):
        assert model(x).dtype == torch.bfloat16
    model(x)
    model[0].register_forward_hook(lambda *arguments: arguments[2] * 0)
    assert not model(x).any()
    assert "autocast" in report(model)[""].reason and "hooks" in report(model)[""].reason
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(torch.ones(3, 7))


def test_runs_interleave_and_are_freed_with_their_graphs():
    model, eager = pair(nn.Linear(8, 8))
    x = torch.randn(3, 8, requires_grad=True)
    seen = []
    for each in (model, eager):
        first, second = total(each(x)), total(each(2 * x) ** 2)
        each(x)
        first.backward(retain_graph=True)
        second.backward()
        first.backward()
        seen.append([parameter.grad for parameter in each.parameters()])
    torch.testing.assert_close(*seen)
    gc.collect()
    gc.disable()
    try:
        y = model(x)
        assert len(_compiled._runs) == 1
        del y
        assert not _compiled._runs
        y = checkpoint(model, x, use_reentrant=False)
        assert y.requires_grad and not _compiled._runs
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_backward_uses_the_dropout_mask_of_forward(reentrant):
    block = nn.Sequential(nn.Dropout(0.25))
    model = wrap(block if reentrant is None else Checkpointed(block, reentrant))

    def dropped(seed):
        torch.manual_seed(seed)
        x = torch.ones(4000, requires_grad=True)
        y = model(x)
        y.sum().backward()
        assert torch.equal(x.grad, y) and 900 < (y == 0).sum() < 1100
        return y

    assert torch.equal(dropped(1), dropped(1)) and not torch.equal(dropped(1), dropped(2))
    assert report(block)[""].compiled == (not reentrant)


class Attention(nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


def test_attention_keeps_its_dropout():
    model, x = wrap(Attention()), torch.randn(1, 1, 6, 4)
    assert not torch.equal(model(x), model(x)) and compiled_paths(model) == {""}


def test_compiled_modules_are_cached_on_disk(tmp_path, monkeypatch):
    def check(model):
        models = pair(model, cache_dir=tmp_path)
        assert_same(models, torch.randn(2, 8))
        assert compiled_paths(models[0]) == {""}
        return len(exports)

    exports, to_onnx = [], _build.to_onnx
    monkeypatch.setattr(_build, "to_onnx", lambda *given: exports.append(0) or to_onnx(*given))
    assert check(Calling(lambda self, x: x * torch.tensor([2.0]))) == 1
    assert check(Calling(lambda self, x: x * torch.tensor([2.0]))) == 1
    assert check(Calling(lambda self, x: x * torch.tensor([2.0001]))) == 2
    gc.collect()
    for library in tmp_path.glob("*/*/model.so"):
        start = library.read_bytes()[:5000]
        library.unlink()
        library.write_bytes(start)
    assert check(Calling(lambda self, x: x * torch.tensor([2.0]))) == 3


def test_distributed_data_parallel(tmp_path):
    """One process: the wrapped parameters reach DistributedDataParallel's reduction."""
    reduced = []

    def halve(_, bucket):
        reduced.append(bucket)
        future = torch.futures.Future()
        future.set_result(bucket.buffer() / 2)
        return future

    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        models = [
            nn.parallel.DistributedDataParallel(each, find_unused_parameters=True)
            for each in pair(Heads())
        ]
        for model in models:
            model.register_comm_hook(None, halve)
        for _ in range(2):
            x, extras = torch.randn(2, 4, 8), {"scale": [torch.tensor(2.0)]}
            assert_same(models, x, pooling="mean", extras=extras)
        assert len(reduced) == 4 and compiled_paths(models[0].module) == {""}
    finally:
        torch.distributed.destroy_process_group()


def test_transformer_is_compiled_whole():
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=24,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    models = pair(transformers.BertForSequenceClassification(config))
    for length in (6, 3):
        ids = torch.randint(1, 50, (2, 6))
        ids[1, length:] = 0
        assert_same(models, ids, attention_mask=(ids != 0).long(), labels=torch.tensor([0, 1]))
    assert report(models[0])[""] == gradc.torch.Entry(True, "")


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.linear = nn.Linear(4, 4, bias=False)
        self.formula = formula

    def forward(self, x):
        return self.formula(self.linear(x))


@pytest.mark.parametrize(
    "formula",
    [
        lambda y: y / (y.abs().sum(-1, keepdim=True) + 1e-8),
        lambda y: y / (1e-9 + y.square().sum(-1, keepdim=True)).sqrt(),
        lambda y: y / (-y.abs().mean(-1, keepdim=True) - 1e-9),
    ],
)
def test_a_small_epsilon_is_not_taken_for_zero(formula):
    models = pair(Formula(formula))
    assert_same(models, torch.randn(3, 4))
    tiny = torch.randn(3, 4) * torch.tensor([[0], [1e-8], [1e-5]])
    torch.testing.assert_close(*(model(tiny) for model in models), rtol=1e-4, atol=1e-6)
    assert compiled_paths(models[0]) == {""}


def test_two_dropouts_of_one_tensor_draw_their_own_masks():
    model = wrap(Formula(lambda y: (functional.dropout(y), functional.dropout(y))))
    first, second = model(torch.randn(100, 4))
    assert compiled_paths(model) == {""}
    assert 0.35 < ((first == 0) != (second == 0)).float().mean() < 0.65
