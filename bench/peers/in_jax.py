"""JAX, with the whole step in one jitted function whose state is donated."""

import sys
from functools import partial
from typing import Any

import jax
import optax

from bench.peers import jax_models
from bench.peers.turns import LEARNING_RATE, WEIGHT_DECAY, Prepared, command_line, take_turns


def main() -> None:
    arguments = command_line().parse_args()
    if arguments.sparse:
        sys.exit("Optax has no sparse optimizer")
    prepared = Prepared(arguments.folder)
    workload = prepared.workload
    model = partial(jax_models.ARCHITECTURES[workload.architecture], workload.settings)
    frozen = {
        name: jax.device_put(jax_models.in_own_layout(workload.architecture, name, array))
        for name, array in prepared.weights()
    }
    trained = {name: frozen.pop(name) for name in prepared.trained}
    optimizer = optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def loss_of(trained: Any, frozen: Any, batch: list[jax.Array]) -> Any:
        logits = model(jax_models.Weights(trained | frozen), *batch[:-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[-1]).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(trained: Any, moments: Any, frozen: Any, batch: list[jax.Array]) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(trained, frozen, batch)
        changes, moments = optimizer.update(gradients, moments, trained)
        return optax.apply_updates(trained, changes), moments, loss

    moments = jax.jit(optimizer.init)(trained)

    def step(batch: list[jax.Array]) -> float:
        nonlocal trained, moments
        trained, moments, loss = update(trained, moments, frozen, batch)
        return float(loss)

    def on_device(array: Any) -> Any:
        channels_last = array.transpose(0, 2, 3, 1) if array.ndim == 4 else array
        return jax.device_put(channels_last).block_until_ready()

    take_turns(([*map(on_device, batch.values())] for batch in prepared.batches()), step)


if __name__ == "__main__":
    main()
