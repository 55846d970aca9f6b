"""PyTorch, eager or compiled, with its fused optimizer and channels-last convolutions."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from bench import models
from bench.peers.turns import Prepared, command_line, take_turns


def as_tensor(array: Any) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def load(prepared: Prepared) -> nn.Module:
    with torch.device("meta"):
        module = models.build(prepared.workload)
    places = [*module.named_parameters(remove_duplicate=False), *module.named_buffers()]
    for name, array in prepared.weights():
        empty, value = dict(places)[name], as_tensor(array)
        if isinstance(empty, nn.Parameter):
            value = nn.Parameter(value, empty.requires_grad)
        # A tied weight has several places.
        for path in [path for path, tensor in places if tensor is empty]:
            owner, _, attribute = path.rpartition(".")
            setattr(module.get_submodule(owner), attribute, value)
    return module


def optimizers_for(module: nn.Module, sparse: bool) -> list[torch.optim.Optimizer]:
    tables = [one for one in module.modules() if sparse and isinstance(one, nn.Embedding)]
    for table in tables:
        table.sparse = True
    rows = [table.weight for table in tables]
    dense = [p for p in module.parameters() if p.requires_grad and all(p is not r for r in rows)]
    adamw = torch.optim.AdamW(dense, fused=True)
    return [adamw, torch.optim.SparseAdam(rows)] if rows else [adamw]


def main() -> None:
    parser = command_line()
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--autocast", action="store_true", help="to bfloat16")
    arguments = parser.parse_args()
    # As gradc and XLA do, and before there are threads, which inherit it. Denormal moments would
    # otherwise slow the optimizer down.
    torch.set_flush_denormal(True)
    prepared = Prepared(arguments.folder)
    module = load(prepared)
    optimizers = optimizers_for(module, arguments.sparse)

    def forward(*batch: torch.Tensor) -> Any:
        return nn.functional.cross_entropy(module(*batch[:-1]).flatten(0, -2), batch[-1].flatten())

    loss_of = torch.compile(forward) if arguments.compile else forward

    def step(batch: list[torch.Tensor]) -> float:
        with torch.autocast("cpu", torch.bfloat16) if arguments.autocast else nullcontext():
            loss = loss_of(*batch)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return float(loss.item())

    take_turns(([*map(as_tensor, batch.values())] for batch in prepared.batches()), step)


if __name__ == "__main__":
    main()
