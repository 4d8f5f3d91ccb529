"""Reading rows from CSV and JSON Lines files, as people and spreadsheets really save them."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from clearway.errors import InvalidInputError
from clearway.values import brief

__all__ = ["read_rows"]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

Rows = Iterator[tuple[int, dict[str, Any]]]


def read_rows(
    path: str | PathLike[str], columns: Sequence[str]
) -> list[tuple[int, dict[str, Any]]]:
    """Return each row with its line number, or raise InvalidInputError naming the line.

    The file must have `columns`, in any case and order; rows use your spelling of those names.
    Text may be UTF-8 or UTF-16. In CSV, blank rows and a title above the header are passed over,
    the delimiter is the one that the header uses, and values are strings without outer spaces.
    """
    try:
        text = _decode(Path(path).read_bytes())
        is_json = text.lstrip().startswith("{")
        return list(_json_rows(text, columns) if is_json else _csv_rows(text, columns))
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def _decode(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).removesuffix("\x1a")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"line {line} is not {encoding}; save the file as UTF-8") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def _named(names: Sequence[str], columns: Sequence[str], line: int) -> list[str]:
    wanted = {_plain(column): column for column in columns}
    found = [wanted.get(_plain(name), name.strip()) for name in names]
    for name in found:
        if name and found.count(name) > 1:
            raise InvalidInputError(f"line {line} has the column {brief(name)} twice")
    return found


def _json_rows(text: str, columns: Sequence[str]) -> Rows:
    for line, entry in enumerate(io.StringIO(text, newline=None), 1):
        if not entry.strip():
            continue
        try:
            value = json.loads(entry)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large or too deep")
            raise InvalidInputError(f"line {line} is not JSON: {reason}") from None
        if not isinstance(value, dict):
            raise InvalidInputError(f"line {line} is not a JSON object")
        row = dict(zip(_named(list(value), columns, line), value.values(), strict=True))
        if lacking := [column for column in columns if column not in row]:
            raise InvalidInputError(f"line {line} lacks {', '.join(lacking)}")
        yield line, row


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str]:
    """The index of the first line that names every column, and the delimiter that shows it."""
    wanted = {_plain(column) for column in columns}
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if wanted <= set(map(_plain, cells)):
                return index, delimiter
    raise InvalidInputError(f"no header line names the columns {', '.join(columns)}")


def _csv_rows(text: str, columns: Sequence[str]) -> Rows:
    lines = io.StringIO(text, newline="").readlines()
    skipped, delimiter = _find_header(lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        names = _named(header, columns, skipped + 1)
        needed = max((n for n, name in enumerate(names, 1) if name), default=0)
        for raw in reader:
            line, cells = skipped + reader.line_num, [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            if len(cells) < needed or any(cells[len(names) :]):
                raise InvalidInputError(
                    f"line {line} has {len(cells)} values, and the header has {needed}"
                )
            yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise InvalidInputError(f"line {skipped + reader.line_num} is not CSV: {error}") from None
