"""What the training library tells as it goes. <gradc/train.h> documents each field."""

import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gradc._records import Result, Settings, changed_settings, result_of

_LOG = logging.getLogger("gradc")


@dataclass(frozen=True)
class Scores:
    """A score is None unless the model has one loss, of its kind."""

    loss: float
    accuracy: float | None
    mean_absolute_error: float | None
    r2: float | None


@dataclass(frozen=True)
class FitProgress:
    step: int
    total_steps: int
    epoch: int
    result: Result
    loss: float
    """The mean over the epoch so far."""
    evaluation: Scores | None


Report = Callable[[FitProgress], object]


def scores_of(fields: dict[str, Any]) -> Scores:
    loss = fields.pop("loss")
    return Scores(loss, **{key: None if math.isnan(x) else x for key, x in fields.items()})


def progress_of(fields: dict[str, Any]) -> FitProgress:
    result, evaluation = fields.pop("result"), fields.pop("evaluation")
    scores = None if evaluation is None else scores_of(evaluation)
    return FitProgress(result=result_of(result), evaluation=scores, **fields)


@dataclass(frozen=True)
class Listener:
    """The native module calls its methods."""

    on_step: Report | None = None
    on_epoch: Report | None = None
    should_stop: Callable[[], object] | None = None
    settings: Settings = field(default_factory=Settings)

    def note(self, line: bytes) -> None:
        text = line.decode(errors="backslashreplace")
        if text.startswith("warning: "):
            warnings.warn(text.removeprefix("warning: "), stacklevel=3)
        else:
            _LOG.info("%s", text)

    def step(self, fields: dict[str, Any]) -> None:
        if self.on_step is not None:
            self.on_step(progress_of(fields))

    def epoch(self, fields: dict[str, Any]) -> None:
        if self.on_epoch is not None:
            self.on_epoch(progress_of(fields))

    def stops(self) -> bool:
        return self.should_stop is not None and bool(self.should_stop())

    def configure(self, fields: dict[str, Any]) -> dict[str, Any]:
        return changed_settings(fields, self.settings)
