"""Recurrent layers as ONNX's own ops. The exporter's trace would fix the number of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradc.torch._export.replacements import dropout
from gradc.torch._meaning import Replacements
from gradc.torch._refusals import Unsuitable


@dataclass(frozen=True)
class _Recurrence:
    op: str
    gate_order: tuple[int, ...]
    """PyTorch's gates, in the order in which ONNX stacks them."""
    activation: str | None = None

    def __call__(
        self,
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        ratio: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        if isinstance(params, Tensor):
            raise Unsuitable("it takes a PackedSequence", "Give it the padded tensor")
        states = [hx] if isinstance(hx, Tensor) else list(hx)
        if states[0].shape[2] != states[-1].shape[2]:
            raise Unsuitable("ONNX's LSTM has no projection", "Set proj_size=0")
        directions = 2 if bidirectional else 1
        kinds = 4 if has_biases else 2
        x = input.transpose(0, 1) if batch_first else input
        finals = []
        for layer in range(num_layers):
            first, end = layer * directions, (layer + 1) * directions
            own = params[first * kinds : end * kinds]
            weights = [torch.stack([*map(self._reordered, own[k::kinds])]) for k in range(kinds)]
            x = dropout(x, ratio, train) if layer else x
            x, *final = self._layer(x, weights, [state[first:end] for state in states])
            finals.append(final)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

    def _reordered(self, weight: Tensor) -> Tensor:
        size = weight.shape[0] // len(self.gate_order)
        return torch.cat([weight[gate * size : (gate + 1) * size] for gate in self.gate_order])

    def _layer(self, x: Tensor, weights: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        directions, batch, width = states[0].shape
        attributes: dict[str, Any] = {
            "hidden_size": width,
            "direction": "bidirectional" if directions == 2 else "forward",
        }
        if self.activation:
            attributes["activations"] = [self.activation] * directions
        if self.op == "GRU":
            attributes["linear_before_reset"] = 1
        bias = torch.cat(weights[2:], 1) if weights[2:] else None
        results = torch.onnx.ops.symbolic_multi_out(
            f"::{self.op}",
            [x, *weights[:2], bias, None, *states],
            attributes,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(x.shape[0], directions, batch, width), *(state.shape for state in states)],
        )
        y, *final = (result.to(x.device) for result in results)
        return [y.transpose(1, 2).flatten(2), *final]


RECURRENCES: Replacements = {
    torch.lstm: _Recurrence("LSTM", (0, 3, 1, 2)),
    torch.gru: _Recurrence("GRU", (1, 0, 2)),
    torch.rnn_tanh: _Recurrence("RNN", (0,), "Tanh"),
    torch.rnn_relu: _Recurrence("RNN", (0,), "Relu"),
}
