"""Turns JSONL or CSV of texts, pairs, tagged words or chats into a file of samples."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gradc._errors import Error
from gradc._program import PathLike
from gradc._sample_files import save_samples
from gradc.text._encoders import IGNORED, Encoder
from gradc.text._kinds import choose_kind
from gradc.text._rows import read_rows

__all__ = ["Summary", "prepare"]

_LONGEST = 512


@dataclass(frozen=True)
class Summary:
    kind: str
    samples: int
    tokens: int
    longest: int
    classes: Sequence[str]


def prepare(
    source: PathLike,
    output: PathLike,
    tokenizer: Any,
    *,
    text_column: str | Sequence[str] = (),
    label_column: str | None = None,
    max_length: int | None = None,
) -> Summary:
    """`tokenizer` is one of transformers, or the name or the folder of a model that has one."""
    rows = read_rows(source)
    texts = [text_column] if isinstance(text_column, str) else list(text_column)
    kind = choose_kind(source, rows[0], texts, label_column)
    tokenizer = _loaded(tokenizer)
    if max_length is not None and max_length < 3:
        raise Error(f"max_length is at least 3, not {max_length}")
    encoder = Encoder(tokenizer, max_length or min(tokenizer.model_max_length, _LONGEST))
    samples, classes = kind.encode(encoder, rows)
    kept = [sample for sample in samples if not _has_no_label(sample)]
    if encoder.cut_count:
        warnings.warn(
            f"{encoder.cut_count} of the {len(samples)} texts of '{source}' are cut to "
            f"{encoder.longest} tokens: max_length sets that",
            stacklevel=2,
        )
    if not kept:
        raise Error(f"no sample of '{source}' has a token to learn within {encoder.longest} tokens")
    if len(kept) < len(samples):
        count = len(samples) - len(kept)
        warnings.warn(
            f"{count} samples of '{source}' have no token to learn, and are left out", stacklevel=2
        )
    save_samples(
        output, {name: [sample[name] for sample in kept] for name in kept[0]}, classes=classes
    )
    lengths = [len(sample["input_ids"]) for sample in kept]
    return Summary(kind.name, len(kept), sum(lengths), max(lengths), classes)


def _has_no_label(sample: dict[str, Any]) -> bool:
    labels = sample.get("labels")
    return isinstance(labels, list) and all(label == IGNORED for label in labels)


def _loaded(tokenizer: Any) -> Any:
    if callable(tokenizer):
        return tokenizer
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise Error("preparing text needs transformers: pip install 'gradc[text]'") from None
    try:
        return AutoTokenizer.from_pretrained(tokenizer)
    except (OSError, ValueError) as error:
        raise Error(f"cannot load the tokenizer of '{tokenizer}': {error}") from None
