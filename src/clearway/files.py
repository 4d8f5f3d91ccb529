"""Reading rows from CSV and JSON Lines files, as people and spreadsheets really save them."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from clearway.errors import InvalidInputError
from clearway.limits import MAX_BATCH, MAX_FILE_BYTES
from clearway.values import brief, past_limit

__all__ = ["read_rows"]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_JSON_LINES = re.compile(r"\s*((#|//|```).*\n\s*)*+\{")
"""It also sees past comments and a Markdown fence, so that these are refused as not JSON."""
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

Rows = Iterator[tuple[int, dict[str, Any]]]


def read_rows(
    path: str | PathLike[str], columns: Sequence[str], *, optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, Any]]]:
    """Return each row with its line number, or raise InvalidInputError naming the line.

    The file must have `columns` and may have `optional`, in any case and order; rows use your
    spelling of those names. Text may be UTF-8 or UTF-16. In CSV, blank rows and a title above the
    header are passed over, the delimiter is the one that the header uses, and values are strings
    without outer spaces.
    """
    spellings = {likeness(column): column for column in (*optional, *columns)}
    try:
        text = _decode(_read(path))
        if re.match(r"\s*\[\s*[{\]]", text):
            raise InvalidInputError("line 1 starts a JSON array; write one object on each line")
        read = _json_rows if _JSON_LINES.match(text) else _csv_rows
        rows = list(islice(read(text, columns, spellings), MAX_BATCH + 1))
        if len(rows) > MAX_BATCH:
            raise past_limit("the file", MAX_BATCH, "rows")
        return rows
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def _read(path: str | PathLike[str]) -> bytes:
    """A pipe has no size to ask for, and may never end."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise past_limit("the file", MAX_FILE_BYTES, "bytes")
    return data


def _decode(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise InvalidInputError("it is a workbook or an archive; save it as CSV")
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding).removesuffix("\x1a")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line = len(re.findall(r"\r\n?|\n", before)) + 1
        raise InvalidInputError(f"line {line} is not {encoding}; save the file as UTF-8") from None
    return re.sub(r"(?<![^\r\n])\ufeff+", "", text)  # Files joined by `cat` keep their BOMs.


@lru_cache(maxsize=1024)
def likeness(name: str) -> str:
    """What `partition_key`, `Partition Key` and `partitionKey` have in common."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _named(names: Sequence[str], spellings: Mapping[str, str], line: int) -> list[str]:
    found = [spellings.get(likeness(name), name.strip()) for name in names]
    if twice := _repeated([name for name in found if name]):
        raise InvalidInputError(f"line {line} has the column {brief(twice[0])} twice")
    return found


def _repeated(names: Sequence[str]) -> list[str]:
    return [] if len(set(names)) == len(names) else [Counter(names).most_common(1)[0][0]]


def parse_json(text: str, what: str) -> Any:
    """Unlike `json.loads`, this does not choose between two values of one key."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := _repeated([key for key, _ in pairs]):
            raise InvalidInputError(f"{what} has the key {brief(twice[0])} twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=as_dict)
    except InvalidInputError:
        raise
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
    except (ValueError, RecursionError):
        reason = "it is too large or too deep"
    raise InvalidInputError(f"{what} is not JSON: {reason}")


def _json_rows(text: str, columns: Sequence[str], spellings: Mapping[str, str]) -> Rows:
    for line, entry in enumerate(io.StringIO(text, newline=None), 1):
        if not entry.strip():
            continue
        value = parse_json(entry, f"line {line}")
        if not isinstance(value, dict):
            raise InvalidInputError(f"line {line} is not a JSON object")
        row = dict(zip(_named(list(value), spellings, line), value.values(), strict=True))
        if lacking := [column for column in columns if column not in row]:
            raise InvalidInputError(f"line {line} lacks {', '.join(lacking)}")
        yield line, row


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str]:
    """The index of the first line that names every column, and the delimiter that shows it."""
    wanted = set(map(likeness, columns))
    widest: tuple[int, list[str]] = 0, []
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if wanted <= set(map(likeness, cells)):
                return index, delimiter
            if len(cells := [cell.strip() for cell in cells if cell.strip()]) > len(widest[1]):
                widest = index, cells
    seen = f"; line {widest[0] + 1} has {brief(', '.join(widest[1]))}" if widest[1] else ""
    raise InvalidInputError(f"no header line names the columns {', '.join(columns)}{seen}")


def _records(lines: Sequence[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts, which is where an open quote is."""
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"line {line} is not CSV: {error}") from None


def _csv_rows(text: str, columns: Sequence[str], spellings: Mapping[str, str]) -> Rows:
    lines = io.StringIO(text, newline="").readlines()
    records = _records(lines, *_find_header(lines, columns))
    line, header = next(records)
    names = _named(header, spellings, line)
    named = [n for n, name in enumerate(names) if name]
    needed = max(named, default=-1) + 1
    # A first column without a name is the row number that pandas and R write.
    nameless = [n for n, name in enumerate(names[:needed]) if n and not name]
    filled = ((line, cells) for line, cells in records if any(cells) and cells != header)
    rows = list(islice(filled, MAX_BATCH + 1))
    if len(rows) > 1 and _TOTAL.fullmatch(next(filter(None, rows[-1][1]))):
        raise InvalidInputError(
            f"line {rows[-1][0]} looks like a total; remove it, or move it up if it is data"
        )
    for line, cells in rows:
        if len(cells) < needed or any(cells[needed:]):
            raise InvalidInputError(
                f"line {line} has {len(cells)} values, and the header has {needed}"
            )
        for n in nameless:
            if cells[n]:
                raise InvalidInputError(
                    f"line {line} has a value in column {n + 1}, which has no name"
                )
        yield line, {names[n]: cells[n] for n in named}
