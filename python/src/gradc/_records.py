"""The structures of <gradc/gradc.h>, which documents each field."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from gradc._errors import Error

Schedule = Literal["constant", "linear", "cosine"]
SCHEDULES: tuple[Schedule, ...] = get_args(Schedule)


class Settings(TypedDict, total=False):
    learning_rate: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    bias_correction: bool
    momentum: float
    nesterov: bool
    clip_norm: float
    schedule: Schedule
    warmup_steps: int
    total_steps: int
    seed: int
    skip_non_finite: bool
    average_batches: bool


def changed_settings(fields: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """`fields` and the result are as the runtime has them."""
    if unknown := settings.keys() - fields.keys():
        raise Error(f"there is no setting {unknown.pop()!r}; there are {', '.join(fields)}")
    fields = fields | settings
    if "schedule" in settings:
        if settings["schedule"] not in SCHEDULES:
            raise Error(f"the schedule is one of {SCHEDULES}, not {settings['schedule']!r}")
        fields["schedule"] = SCHEDULES.index(settings["schedule"])
    return fields


@dataclass(frozen=True)
class Progress:
    step: int = 0
    skipped: int = 0
    passes: int = 0
    epoch: int = 0
    sample: int = 0


@dataclass(frozen=True)
class Result:
    loss: float
    loss_weight: float
    gradient_norm: float | None
    """Before clipping. None where it was not measured, as in a fused step."""
    learning_rate: float
    finite: bool
    updated: bool


def result_of(fields: dict[str, Any]) -> Result:
    norm = fields.pop("gradient_norm")
    return Result(gradient_norm=None if norm == -1 else norm, **fields)
