"""What the training library tells as it goes. <gradc/train.h> documents each field."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradc._errors import Error
from gradc._records import Result, Settings, changed_settings, result_of

_LOG = logging.getLogger("gradc")
_AUGMENTATIONS = {"flip": 1, "crop": 2}


@dataclass(frozen=True)
class ClassScores:
    index: int
    name: str | None
    count: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Scores:
    """A score is None unless the model has one loss, of its kind."""

    loss: float
    accuracy: float | None
    mean_absolute_error: float | None
    r2: float | None
    f1: float | None
    perplexity: float | None
    classes: Sequence[ClassScores] = ()
    """From `evaluate`: those that were labelled or predicted."""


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


def scores_of(fields: dict[str, Any], classes: Sequence[ClassScores] = ()) -> Scores:
    loss = fields.pop("loss")
    known = {key: None if math.isnan(x) else x for key, x in fields.items()}
    return Scores(loss, classes=tuple(classes), **known)


def augment_flags(kinds: str | Sequence[str]) -> int:
    names = (
        {*filter(None, kinds.replace(" ", "").split(","))} if isinstance(kinds, str) else {*kinds}
    )
    if unknown := names - _AUGMENTATIONS.keys():
        raise Error(f"augment takes 'flip' and 'crop', not {unknown.pop()!r}")
    return sum(_AUGMENTATIONS[name] for name in names)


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
    classes: list[ClassScores] = field(default_factory=list)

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

    def scored(self, index: int, name: bytes | None, count: int, *shares: float) -> None:
        text = None if name is None else name.decode(errors="backslashreplace")
        self.classes.append(ClassScores(index, text, count, *shares))

    def stops(self) -> bool:
        return self.should_stop is not None and bool(self.should_stop())

    def configure(self, fields: dict[str, Any]) -> dict[str, Any]:
        return changed_settings(fields, self.settings)
