"""What a file's columns are for, and the samples that follow from that."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gradc._errors import Error
from gradc._program import PathLike
from gradc.text._encoders import Encoder, Sample
from gradc.text._rows import Row, column_name

Encoded = tuple[list[Sample], list[str]]
"""With the names of the classes."""

_TEXTS = [
    ("anchor", "positive"),
    ("query", "answer"),
    ("question", "answer"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("text", "text_pair"),
    ("tokens",),
    ("words",),
    ("text",),
    ("sentence",),
]
_LABELS = ["label", "labels", "tags", "ner_tags", "score"]


@dataclass(frozen=True)
class Kind:
    name: str
    encode: Callable[[Encoder, list[Row]], Encoded]


def choose_kind(source: PathLike, first: Row, texts: Sequence[str], label: str | None) -> Kind:
    columns = first.cells
    texts, label = [column_name(name) for name in texts], label and column_name(label)
    if not texts and "messages" in columns:
        return _each("chats", lambda encoder, row: encoder.chat(row, _messages(row, "messages")))
    if not texts and {"prompt", "completion"} <= columns.keys():
        return _each("prompts and completions", _completion)
    texts = texts or next((names for names in _TEXTS if {*names} <= columns.keys()), ())
    label = label or next((name for name in _LABELS if name in columns), None)
    if len(texts) not in (1, 2) or not {*texts, label or texts[0]} <= columns.keys():
        raise Error(
            f"'{source}' has the columns {list(columns)}: name one or two of them with "
            "--text-column, and any labels with --label-column. Chats are in 'messages', or in "
            "'prompt' and 'completion'"
        )
    if label is None and len(texts) == 1:
        return _each("texts", lambda encoder, row: encoder.document(row.text(texts[0])))
    if label is None:
        return Kind(
            "pairs",
            lambda encoder, rows: (
                [encoder.texts(row.text(name)) for row in rows for name in texts],
                [],
            ),
        )
    if texts[0] in ("tokens", "words") or isinstance(columns[texts[0]], list):
        return Kind("tagged words", lambda encoder, rows: _tagged(encoder, rows, texts[0], label))
    return Kind("labelled texts", lambda encoder, rows: _labelled(encoder, rows, texts, label))


def _each(name: str, encode: Callable[[Encoder, Row], Sample]) -> Kind:
    return Kind(name, lambda encoder, rows: ([encode(encoder, row) for row in rows], []))


def _messages(row: Row, column: str) -> list[dict[str, Any]]:
    messages = row.items(column)
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            row.refuse(f"message {number} of {column!r} needs text as its 'role' and its 'content'")
    if not messages:
        row.refuse(f"{column!r} has no message")
    return messages


def _completion(encoder: Encoder, row: Row) -> Sample:
    if isinstance(row.value("prompt"), str):
        return encoder.completion(row.text("prompt"), row.text("completion"))
    prompt = _messages(row, "prompt")
    return encoder.chat(row, prompt + _messages(row, "completion"), len(prompt))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _numbering(labels: Iterable[tuple[Row, Any]]) -> tuple[Callable[[Any], Any], list[str]]:
    """How to make a number of a label, and the classes if the labels are names."""
    spelled: dict[str, str] = {}
    numbers: dict[bool, tuple[Row, Any]] = {}
    for row, label in labels:
        if (
            isinstance(label, list | dict)
            or label is None
            or not math.isfinite(_number(label) or 0)
        ):
            row.refuse(f"the label {label!r:.40} is neither a name nor a number")
        numbers.setdefault(_number(label) is not None, (row, label))
        if (earlier := spelled.setdefault(_likeness(label), _name(label))) != _name(label):
            row.refuse(
                f"the label {label!r} is ambiguous beside {earlier!r}: spell each class one way"
            )
    if len(numbers) == 2:
        row, label = numbers[False]
        row.refuse(
            f"the label {label!r} is a name, and {numbers[True][1]!r} a number: use one kind"
        )
    if True in numbers:
        return float, []
    classes = sorted(spelled.values(), key=str.encode)
    places = {name: place for place, name in enumerate(classes)}
    return lambda label: places[_name(label)], classes


def _name(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label).strip())


def _likeness(label: Any) -> str:
    """The same for names that a reader would take for one."""
    if _number(label) is not None:
        return _name(label)
    return unicodedata.normalize("NFKC", _name(label)).casefold().rstrip(".,; ")


def _labelled(encoder: Encoder, rows: list[Row], texts: Sequence[str], label: str) -> Encoded:
    number_of, classes = _numbering((row, row.value(label)) for row in rows)
    numbers = [number_of(row.value(label)) for row in rows]
    are_classes = label != "score" and all(number == int(number) for number in numbers)
    labels = [{"labels": int(number)} if are_classes else {"target": number} for number in numbers]
    pairs = zip(rows, labels, strict=True)
    return [encoder.texts(*map(row.text, texts)) | own for row, own in pairs], classes


def _tagged(encoder: Encoder, rows: list[Row], words: str, label: str) -> Encoded:
    number_of, classes = _numbering((row, tag) for row in rows for tag in row.items(label))
    samples = []
    for row in rows:
        own, tags = row.items(words), [number_of(tag) for tag in row.items(label)]
        if (
            len(own) != len(tags)
            or not all(isinstance(word, str) for word in own)
            or any(tag % 1 for tag in tags)
        ):
            row.refuse(
                f"it has {len(own)} words and {len(tags)} tags, and needs a class for each word"
            )
        samples.append(encoder.tagged(own, list(map(int, tags))))
    return samples, classes
