"""The rows of a JSONL, JSON or CSV file."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gradc._errors import Error, Status
from gradc._program import PathLike


@dataclass(frozen=True)
class Row:
    place: str
    """Such as `'a.csv', line 3`."""
    cells: dict[str, Any]

    def refuse(self, problem: str) -> NoReturn:
        raise Error(f"{self.place}: {problem}", Status.INVALID_DATA)

    def value(self, column: str) -> Any:
        if (value := self.cells.get(column)) is None or (
            isinstance(value, str) and not value.strip()
        ):
            self.refuse(f"{column!r} is missing or empty: fill it in, or remove the row")
        return value

    def text(self, column: str) -> str:
        if not isinstance(value := self.value(column), str):
            self.refuse(f"{column!r} is {value!r:.40}, and not text")
        return value

    def items(self, column: str) -> list[Any]:
        """A cell of a table has them as JSON, or with spaces between them."""
        if isinstance(value := self.value(column), str):
            value = (
                _parsed(value, self.place)
                if value.lstrip().startswith(('["', "[{"))
                else value.split()
            )
        if not isinstance(value, list):
            self.refuse(f"{column!r} is {value!r:.40}, and not a list")
        return value


def column_name(text: str) -> str:
    return text.strip().casefold()


def _row(place: str, cells: list[tuple[str, Any]]) -> Row:
    named = [(column_name(name), value) for name, value in cells if name.strip()]
    row = Row(place, dict(named))
    if len(row.cells) < len(named):
        row.refuse(f"two of the columns {[name for name, _ in cells]} have one name: rename one")
    return row


def read_rows(path: PathLike) -> list[Row]:
    try:
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}", Status.IO_ERROR) from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise Error(f"'{path}', line {line}: this is not UTF-8: save the file as UTF-8") from None
    lines = io.StringIO(text, newline=None)
    usual = _from_json_lines if Path(path).suffix.lower() in (".json", ".jsonl") else _from_table
    read = {"{": _from_json_lines, "[": _from_json_list}.get(text.lstrip()[:1], usual)
    if not (rows := list(read(f"'{path}'", lines))):
        raise Error(f"'{path}' has no rows", Status.INVALID_DATA)
    return rows


def _parsed(text: str, place: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(
            value, ensure_ascii=False
        ).encode()  # A tokenizer cannot take half a surrogate pair.
    except (ValueError, RecursionError) as error:
        raise Error(f"{place}: this is not valid JSON: {error}", Status.INVALID_DATA) from None
    return value


def _from_json(place: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise Error(f"{place}: a sample is an object with named fields", Status.INVALID_DATA)
    return _row(place, list(value.items()))


def _from_json_lines(name: str, lines: io.StringIO) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            place = f"{name}, line {number}"
            yield _from_json(place, _parsed(line, place))


def _from_json_list(name: str, lines: io.StringIO) -> Iterator[Row]:
    for number, value in enumerate(_parsed(lines.read(), name), 1):
        yield _from_json(f"{name}, item {number}", value)


def _from_table(name: str, lines: io.StringIO) -> Iterator[Row]:
    header = lines.getvalue().lstrip().partition("\n")[0]
    if is_declared := header.lower().startswith("sep=") and len(header) == len("sep=;"):
        lines.readline()
    delimiter = header[-1] if is_declared else max(",;\t", key=header.count)
    csv.field_size_limit(max(csv.field_size_limit(), len(lines.getvalue())))
    reader, columns = csv.reader(lines, delimiter=delimiter, strict=True), list[str]()
    try:
        for cells in reader:
            place = f"{name}, line {reader.line_num + is_declared}"
            if not "".join(cells).strip():
                continue
            if not columns:
                columns = cells
            elif "".join(cells[len(columns) :]).strip():
                raise Error(
                    f"{place} has more cells than the header: put text with {delimiter!r} in quotes"
                )
            else:
                yield _row(place, list(zip(columns, cells, strict=False)))
    except csv.Error as error:
        raise Error(f"{name}, line {reader.line_num}: {error}: look for a stray quote") from None
