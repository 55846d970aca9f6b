import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from gradc import _native
from gradc._datasets import Data, OpenData
from gradc._errors import Error, Status
from gradc._fit import FitProgress, Listener, Report, Scores, augment_flags, progress_of, scores_of
from gradc._host import Host, HostOp
from gradc._program import Flat, PathLike, Program, TensorInfo, checked_path, flat_code
from gradc._records import SCHEDULES, Progress, Result, Settings, changed_settings, result_of
from gradc._tensors import Infos, Tensor, Tensors, arrange, leading, lookup, readable, writable

_WITHOUT_OPTIMIZER, _TRAINABLE_ONLY, _ONLY_IF_FINITE, _ONLY_IF_INITIAL = 1, 2, 4, 8


@dataclass(frozen=True)
class Evaluation:
    loss: float
    loss_weight: float
    outputs: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What some partitions leave for the rest. Dropping it frees the saved values."""

    outputs: dict[str, Any]
    """Once forward is complete."""
    loss: float | None
    input_gradients: dict[str, Any]
    """Once backward is complete."""
    next_partition: int
    _state: _native.RunState = field(repr=False)
    _input_shapes: dict[str, Sequence[int]] = field(repr=False)
    _output_shapes: dict[str, Sequence[int]] = field(repr=False)
    _arguments: "_Arguments" = field(repr=False)


@dataclass(frozen=True)
class _Arguments:
    """What a run that stopped partway must pass again when it goes on."""

    inputs: list[Any] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    output_gradients: list[Any] = field(default_factory=list)
    input_gradients: dict[str, Any] = field(default_factory=dict)
    loss_scale: float = 1


class Trainer:
    """Parameters, gradients and optimizer state for one program.

    Inputs are given in the program's order, by keyword, or as one mapping. Results are new NumPy
    arrays, unless `out` has a buffer for them.
    """

    def __init__(
        self,
        program: Program | PathLike,
        weights: PathLike | bytes | bool = True,
        *,
        threads: int = 0,
        accumulated_steps: int = 0,
        device: int = 0,
        allow_tf32: bool = False,
        host_ops: Mapping[str, HostOp] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """`weights` is a checkpoint, True for the model's initial ones, or False for none yet.

        `host_ops` has the callbacks for each "DOMAIN::OP". ATen nodes need none.
        """
        self.program = program if isinstance(program, Program) else Program(program)
        self._host = Host(self.program, host_ops or {})
        self._trainer = _native.Trainer(
            self.program._library,
            threads,
            accumulated_steps,
            device,
            allow_tf32,
            self._host.table(),
            self._host,
        )
        self._input_shapes: dict[str, Sequence[int]] = {}
        self._rate_is_given = False
        # Also under a checkpoint, which may hold only the trainable parameters.
        initial = self.program._weights
        if weights is True or (weights is not False and initial.problem is None):
            with initial.opened() as path:
                self._trainer.load(path, _ONLY_IF_INITIAL)
        if not isinstance(weights, bool):
            self.load(weights)
        self.configure(**settings)

    @property
    def settings(self) -> Settings:
        """A copy. `configure` changes them."""
        fields = self._trainer.settings()
        return cast(Settings, fields | {"schedule": SCHEDULES[fields["schedule"]]})

    def configure(self, **settings: Unpack[Settings]) -> None:
        self._trainer.set_settings(changed_settings(self._trainer.settings(), settings))
        self._rate_is_given |= "learning_rate" in settings

    def lr_scale(self, name: str) -> float:
        return self._trainer.lr_scale(name)

    def set_lr_scale(self, pattern: str, factor: float) -> None:
        """Sets the factor on the learning rate of the trainable parameters that a glob matches."""
        self._trainer.set_lr_scale(pattern, factor)

    @property
    def progress(self) -> Progress:
        return Progress(**self._trainer.progress())

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self._trainer.set_progress(dataclasses.asdict(progress))

    def fit(
        self,
        data: Data,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        accumulate: int | None = None,
        eval_data: Data | None = None,
        eval_split: float = 0,
        eval_every: int | None = None,
        early_stop: int | None = None,
        best: PathLike = "",
        augment: str | Sequence[str] = (),
        warmup_share: float = 0,
        shuffle: bool = True,
        allow_copied_labels: bool = False,
        init: PathLike = "",
        checkpoint: PathLike = "",
        resume: bool = False,
        checkpoint_every: int | None = None,
        trainable_only: bool = False,
        optimizer_state: bool = True,
        metrics: PathLike = "",
        plot: PathLike = "",
        feature_cache: int | None = None,
        on_step: Report | None = None,
        on_epoch: Report | None = None,
        should_stop: Callable[[], object] | None = None,
        **settings: Unpack[Settings],
    ) -> FitProgress:
        """A whole run, as `gradc train` makes it. Returns where it ended.

        With `resume` it goes on from `checkpoint`, if that exists. An exception from a callback, or
        Ctrl-C, saves the run and is then raised here.
        """
        changed_settings(self._trainer.settings(), settings)
        if self._rate_is_given:
            settings.setdefault("learning_rate", self.settings["learning_rate"])
        options = {
            "epochs": _count("epochs", epochs),
            "steps": _count("steps", steps),
            "batchSize": _count("batch_size", batch_size),
            "accumulate": _count("accumulate", accumulate),
            "learningRate": settings.get("learning_rate", 0),
            "evalSplit": eval_split,
            "noShuffle": not shuffle,
            "allowCopiedLabels": allow_copied_labels,
            "init": checked_path(init),
            "checkpoint": checked_path(checkpoint),
            "resume": resume,
            "checkpointEvery": _count("checkpoint_every", checkpoint_every),
            "checkpointFlags": _flags(optimizer_state, trainable_only),
            "metrics": checked_path(metrics),
            "plot": checked_path(plot),
            "featureCacheBytes": 0 if feature_cache is None else feature_cache or -1,
            "augment": augment_flags(augment),
            "warmupShare": warmup_share,
            "evalEvery": _count("eval_every", eval_every),
            "best": checked_path(best),
            "earlyStop": _count("early_stop", early_stop),
        }
        training = OpenData(data, self.program)
        held_out = None if eval_data is None else OpenData(eval_data, self.program)
        listener = Listener(on_step, on_epoch, should_stop, settings)
        evaluation = None if held_out is None else held_out.native
        return progress_of(self._trainer.fit(training.native, evaluation, options, listener))

    def evaluate(self, data: Data) -> Scores:
        """Over all samples, in inference mode."""
        opened, listener = OpenData(data, self.program), Listener()
        return scores_of(self._trainer.evaluate(opened.native, listener), listener.classes)

    def standardize(self, data: Data) -> None:
        """Fits the scaling that `standardize=True` compiled in. `fit` does this itself."""
        opened = OpenData(data, self.program)
        self._trainer.standardize(opened.native, Listener())

    def step(self, /, *inputs: Tensor | Tensors, **named: Tensor) -> Result:
        """`train_step`, `optimizer_step` and `zero_grad`, fused where the settings allow it."""
        return result_of(self._trainer.step(self._inputs(inputs, named)))

    def train_step(self, /, *inputs: Tensor | Tensors, scale: float = 1, **named: Tensor) -> Result:
        """Adds `scale` times the gradient of the loss to the stored gradients."""
        tensors = self._inputs(inputs, named)
        result = result_of(self._trainer.train_step(tensors, scale))
        self._input_shapes = self._differentiable_shapes(tensors)
        return result

    def optimizer_step(self) -> Result:
        return result_of(self._trainer.optimizer_step())

    def zero_grad(self) -> None:
        self._trainer.zero_grad()

    def reset_optimizer(self) -> None:
        self._trainer.reset_optimizer()

    def eval_step(
        self, /, *inputs: Tensor | Tensors, out: Tensors | None = None, **named: Tensor
    ) -> Evaluation:
        """The loss and the outputs, in inference mode."""
        tensors = self._inputs(inputs, named)
        outputs = self._outputs(tensors, out)
        result = self._trainer.eval_step(tensors, list(outputs.values()))
        return Evaluation(result["loss"], result["loss_weight"], self._trimmed(outputs))

    def infer(
        self, /, *inputs: Tensor | Tensors, out: Tensors | None = None, **named: Tensor
    ) -> dict[str, Any]:
        """The outputs, in inference mode. It needs no labels."""
        tensors = self._inputs(inputs, named)
        outputs = self._outputs(tensors, out)
        self._trainer.infer(tensors, list(outputs.values()))
        return self._trimmed(outputs)

    def forward(
        self,
        /,
        *inputs: Tensor | Tensors,
        until: int | str | None = None,
        out: Tensors | None = None,
        **named: Tensor,
    ) -> Run:
        """The outputs in training mode. Any number of runs may wait for their `backward`.

        `until` stops earlier: at the cut of that tensor, or before the partition of that number.
        """
        tensors = self._inputs(inputs, named)
        shapes: dict[str, Sequence[int]] = {
            name: self._trainer.output_shape(tensors, at)
            for at, name in enumerate(self.program.outputs)
        }
        start = Run(
            {},
            None,
            {},
            0,
            _native.RunState(),
            self._differentiable_shapes(tensors),
            shapes,
            _Arguments(tensors),
        )
        return self.resume(start, until=until, out=out)

    def resume(
        self,
        run: Run,
        /,
        *output_gradients: Tensor | Tensors | None,
        until: int | str | None = None,
        loss_scale: float = 1,
        out: Tensors | None = None,
        **named: Tensor,
    ) -> Run:
        """Goes on to `until`, or else to the end of forward or, from there on, of backward.

        The gradients, `loss_scale` and `out` count in the call that first needs them.
        """
        partitions, out = self.program.partitions, out or {}
        yield_point = sum(not partition.backward for partition in partitions)
        begin = run.next_partition
        if partitions and begin == len(partitions):
            raise Error("the run is complete: run forward again", Status.INVALID_STATE)
        end = self._end_at(until, yield_point if begin < yield_point else len(partitions))
        for name in out.keys() - run._input_shapes.keys():
            lookup(self.program.outputs, name, "output")

        arguments = run._arguments
        if begin < yield_point and not arguments.outputs:
            outputs = _buffers(self.program.outputs, run._output_shapes, out)
            arguments = dataclasses.replace(arguments, outputs=outputs)
        if begin <= yield_point < end:
            arguments = dataclasses.replace(
                arguments,
                output_gradients=arrange(self.program.outputs, "output", output_gradients, named),
                input_gradients=_buffers(self.program.inputs, run._input_shapes, out),
                loss_scale=loss_scale,
            )
        elif output_gradients or named:
            raise Error("give the outputs' gradients to the call in which backward begins")
        result, state = self._trainer.run_partitions(
            run._state,
            end,
            arguments.inputs,
            list(arguments.outputs.values()),
            arguments.output_gradients,
            arguments.loss_scale,
            list(map(arguments.input_gradients.get, self.program.inputs)),
        )

        has_outputs, is_complete = end >= yield_point, end == len(partitions)
        kept = dataclasses.replace(
            arguments,
            inputs=arguments.inputs if any(p.reads_inputs for p in partitions[end:]) else [],
            # Each continuation of a reusable run gets outputs of its own.
            outputs={} if has_outputs or partitions[end - 1].reusable else arguments.outputs,
        )
        return dataclasses.replace(
            run,
            outputs=(self._trimmed(arguments.outputs) or run.outputs) if has_outputs else {},
            loss=result["loss"] if has_outputs and self.program.manifest["losses"] else None,
            input_gradients=arguments.input_gradients if is_complete else {},
            next_partition=end,
            _state=state,
            _arguments=kept,
        )

    def backward(
        self,
        run: Run,
        /,
        *output_gradients: Tensor | Tensors | None,
        loss_scale: float = 1,
        out: Tensors | None = None,
        **named: Tensor,
    ) -> Run:
        """Runs all that is left, and adds to the stored gradients.

        An output that is given no gradient counts as zeros.
        """
        end = len(self.program.partitions)
        return self.resume(
            run, *output_gradients, until=end, loss_scale=loss_scale, out=out, **named
        )

    def _end_at(self, until: int | str | None, default: int) -> int:
        cuts = {each.cut: at + 1 for at, each in enumerate(self.program.partitions) if each.cut}
        if isinstance(until, str):
            if until not in cuts:
                raise Error(f"there is no cut at {until!r}: compile with cut={until!r}")
            return cuts[until]
        return default if until is None else max(until, 0)

    def parameter(self, name: str, out: Tensor | None = None) -> Any:
        """A copy, in the ONNX layout."""
        info = self._parameter(name)
        value = writable(out, info, info.shape)
        self._trainer.get_parameter(name, value)
        return value

    def set_parameter(self, name: str, value: Tensor) -> None:
        self._trainer.set_parameter(name, readable(value, self._parameter(name)))

    def gradient(self, name: str, out: Tensor | None = None) -> Any:
        """A copy: of a parameter's, or of an input's from the latest `train_step`."""
        info = self.program.inputs.get(name) or self._parameter(name)
        if name in self.program.inputs and info.has_gradient and name not in self._input_shapes:
            message = f"the gradient of input {name!r} is there only straight after train_step"
            raise Error(message, Status.INVALID_STATE)
        if not info.has_gradient:
            raise Error(f"{name!r} has no gradient: compile with train= or input_grad= for it")
        value = writable(out, info, self._input_shapes.get(name, info.shape))
        self._trainer.get_gradient(name, value)
        return value

    def set_gradient(self, name: str, value: Tensor) -> None:
        self._trainer.set_gradient(name, readable(value, self._parameter(name)))

    def flat(self, which: Flat = "trainable") -> NDArray[np.float32]:
        """One buffer, in the order of `program.flat_layout`."""
        values = np.empty(self.program.flat_layout(which).count, np.float32)
        self._trainer.get_flat(flat_code(which), values)
        return values

    def set_flat(self, values: Tensor, which: Flat = "trainable") -> None:
        if np.ndim(cast(Any, values)) != 1:
            raise Error("a flat buffer must have one axis")
        info = TensorInfo("the flat buffer", "float32", ())
        self._trainer.set_flat(flat_code(which), readable(values, info))

    @property
    def properties(self) -> dict[str, int | float | str]:
        """A copy of the values that checkpoints keep for the application."""
        return {name: self._trainer.get_property(name) for name in self._trainer.property_names()}

    def set_property(self, name: str, value: int | float | str) -> None:
        if isinstance(value, np.generic):
            value = value.item()
        if any(isinstance(text, str) and "\0" in text for text in (name, value)):
            raise Error("the name and text of a property cannot hold a zero byte")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise Error(f"the property {name!r} does not fit in 64 bits")
        self._trainer.set_property(name, int(value) if isinstance(value, bool) else value)

    def save(
        self,
        path: PathLike,
        *,
        optimizer: bool = True,
        trainable_only: bool = False,
        only_if_finite: bool = False,
    ) -> None:
        """Replaces the file in one move, once the new checkpoint is on disk."""
        self._trainer.save(checked_path(path), _flags(optimizer, trainable_only, only_if_finite))

    def to_bytes(self, *, optimizer: bool = True, trainable_only: bool = False) -> bytes:
        return self._trainer.save_to_memory(_flags(optimizer, trainable_only))

    def load(self, checkpoint: PathLike | bytes, *, optimizer: bool = True) -> None:
        if isinstance(checkpoint, bytes):
            self._trainer.load_from_memory(checkpoint, _flags(optimizer))
        else:
            self._trainer.load(checked_path(checkpoint), _flags(optimizer))

    def load_weights(self, path: PathLike) -> None:
        """Takes the author's safetensors file or a PEFT adapter, or any checkpoint."""
        self._trainer.load_weights(checked_path(path), Listener())

    def export_weights(
        self,
        path: PathLike,
        format: Literal["safetensors", "peft"] = "safetensors",
        *,
        base: PathLike = "",
        strip_prefix: str = "",
    ) -> None:
        """Writes the weights under their author's names and in their author's layouts."""
        if format not in ("safetensors", "peft"):
            raise Error(f"the format is 'safetensors' or 'peft', not {format!r}")
        with self.program._weights.opened() as initial:
            self._trainer.export_weights(
                initial,
                checked_path(path),
                format == "peft",
                checked_path(base),
                strip_prefix,
                Listener(),
            )

    def load_onnxruntime(self, checkpoint: PathLike, *, optimizer: bool = True) -> None:
        self._trainer.load_onnxruntime(checked_path(checkpoint), _flags(optimizer), Listener())

    def export(
        self, path: PathLike, outputs: Sequence[str] = (), *, external_data: bool = False
    ) -> None:
        """Writes the original model, in inference mode, with the trainer's weights."""
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        if (template := self.program._template) is None:
            missing = self.program.file(".export")
            raise Error(f"cannot open '{missing}': compile the model again", Status.IO_ERROR)
        self._trainer.export(template, checked_path(path), names, external_data)

    def _parameter(self, name: str) -> TensorInfo:
        return lookup(self.program.parameters, name, "parameter")

    def _inputs(self, ordered: Sequence[Tensor | Tensors], named: Tensors) -> list[Any]:
        return arrange(self.program.inputs, "input", ordered, named)

    def _differentiable_shapes(self, inputs: list[Any]) -> dict[str, Sequence[int]]:
        pairs = zip(self.program.inputs.values(), inputs, strict=True)
        return {info.name: tuple(tensor.shape) for info, tensor in pairs if info.has_gradient}

    def _outputs(self, inputs: list[Any], out: Tensors | None) -> dict[str, Any]:
        out = out or {}
        for name in out:
            lookup(self.program.outputs, name, "output")
        return {
            name: writable(
                out.get(name), info, () if name in out else self._trainer.output_shape(inputs, at)
            )
            for at, (name, info) in enumerate(self.program.outputs.items())
        }

    def _trimmed(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """Right after the call that filled them, since a shape may depend on data."""
        return {
            name: leading(buffer, self._trainer.last_output_shape(at))
            for at, (name, buffer) in enumerate(outputs.items())
        }


def _buffers(infos: Infos, shapes: dict[str, Sequence[int]], out: Tensors) -> dict[str, Any]:
    return {name: writable(out.get(name), infos[name], shape) for name, shape in shapes.items()}


def _count(name: str, value: int | None) -> int:
    """The library takes 0 for none."""
    if value is not None and value < 1:
        raise Error(f"{name} must be 1 or more, not {value}")
    return value or 0


def _flags(optimizer: bool, trainable_only: bool = False, only_if_finite: bool = False) -> int:
    return (
        _WITHOUT_OPTIMIZER * (not optimizer)
        + _TRAINABLE_ONLY * trainable_only
        + _ONLY_IF_FINITE * only_if_finite
    )
