"""Parse a queries file: CSV with any common delimiter and decimal mark, or DeepLabCut's labels."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.io import deeplabcut

DELIMITERS = ",;\t| "
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([\s'’.,]\d{3})+([.,]\d*)?")
"""A number with thousands separators, such as 1 250, 1'250, 1,250.5 or 1.250,5."""
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose only separator may be a decimal mark or a thousands separator, such as 1,250."""
FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
DEEPLABCUT_HEADER = re.compile(r"""[\s"]*scorer[ "]*([,;\t|])""", re.IGNORECASE)
MAX_TITLE_LINES = 20

Record = tuple[str, dict[str, str]]
"""A row's location, for error messages, and its cells by column."""


class Row(NamedTuple):
    location: str
    coordinates: tuple[float, ...]
    name: str


def read_table(path: Path) -> list[Row]:
    """Return the rows below the header, ignoring blank rows, lines above the header and other columns."""
    try:
        with translate_os_errors(path), path.open(encoding="utf-8-sig") as file:
            lines = file.readlines()
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
    records = _read_deeplabcut_records(path, lines)
    return parse_records(_read_plain_records(path, lines) if records is None else records, "txy")


def parse_records(records: list[Record], axes: str) -> list[Row]:
    """Parse each record's name, and the numbers in the columns `axes`, one letter each."""
    texts = (_normalize_minus(cells.get(axis, "")) for _, cells in records for axis in axes)
    has_decimal_comma = any(
        "," in text and NUMBER.fullmatch(text) and not AMBIGUOUS_NUMBER.fullmatch(text) for text in texts
    )
    return [
        Row(
            location,
            tuple(
                _parse_number(cells.get(axis, ""), has_decimal_comma, f"{location}: {axis}") for axis in axes
            ),
            _unescape_formula(cells.get("name", "")),
        )
        for location, cells in records
    ]


def normalize_column_name(text: str) -> str:
    return text.lower().strip().strip("\"'#").strip()


def _read_plain_records(path: Path, lines: list[str]) -> list[Record]:
    header_line, delimiter, header = _find_header(path, lines)
    records = []
    for line_number, cells in _split_rows(path, lines, header_line, delimiter):
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line_number}: there are more values than the header's {len(header)} columns. "
                f"Put quotes around any value that contains {delimiter!r}."
            )
        records.append((f"{path}, line {line_number}", dict(zip(header, cells, strict=False))))
    return records


def _read_deeplabcut_records(path: Path, lines: list[str]) -> list[Record] | None:
    """Return a record for each labeled body part, or None if the file is not in DeepLabCut's format."""
    for index, (text, next_text) in enumerate(itertools.pairwise(lines[:MAX_TITLE_LINES])):
        if (match := DEEPLABCUT_HEADER.match(text)) and re.match(
            r"\W*(individuals|bodyparts|$)", next_text, re.I
        ):
            labels = deeplabcut.parse_labels(path, list(_split_rows(path, lines, index, match[1])))
            return [
                (f"{path}, line {line_number}", {"t": str(frame), "name": name, "x": x, "y": y})
                for line_number, frame, name, x, y in labels
                if x or y
            ]
    return None


def _unescape_formula(name: str) -> str:
    """Remove the apostrophe that exports prepend to stop a spreadsheet from evaluating `name`."""
    return name[1:] if name.startswith("'") and FORMULA_PREFIX.match(name[1:]) else name


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its column names."""
    for line_number, text in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            header = _split_header(text, delimiter)
            if delimiter == " ":
                header = [name for name in header if name]
                if len(header) > 4:  # A sentence that mentions t, x and y.
                    continue
            if {"t", "x", "y"} <= set(header):
                for name in ("t", "x", "y", "name"):
                    if header.count(name) > 1:
                        raise InputError(f"{path}, line {line_number}: two columns are named {name!r}.")
                return line_number, delimiter, header
    raise InputError(f"{path} has no header with the columns t, x and y: start it with the line t,x,y")


def _split_header(text: str, delimiter: str) -> list[str]:
    """Return the normalized column names. A quoted one may contain the delimiter."""
    try:
        cells = next(csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return list(map(normalize_column_name, cells))


def _split_rows(
    path: Path, lines: list[str], header_line: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-blank row after line `header_line`."""
    body = (text.replace("\0", "").lstrip(" ") for text in lines[header_line:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    line_number = header_line + 1
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):
                raise InputError(f"{path}, line {line_number}: a quote is not closed on this line.")
            if any(cells := [cell.strip() for cell in cells]):
                yield line_number, cells
            line_number += 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}.") from error


def _normalize_minus(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _parse_number(text: str, has_decimal_comma: bool, subject: str) -> float:
    """Parse 12.5 or 12,5. Reject 1,250 unless the table has a decimal comma, and 1.250 if it has."""
    text = _normalize_minus(text)
    if not text:
        raise InputError(f"{subject} is missing.")
    if not NUMBER.fullmatch(text):
        if GROUPED_NUMBER.fullmatch(text):
            raise InputError(
                f"{subject} is {text!r}, which has a thousands separator: remove it, as in 1250.5."
            )
        raise InputError(f"{subject} is {text!r}, which is not a number.")
    if AMBIGUOUS_NUMBER.fullmatch(text) and ("," in text) != has_decimal_comma:
        leading, separator, trailing = re.split("([.,])", text)
        raise InputError(
            f"{subject} is {text!r}, which is ambiguous, as {separator!r} may be a decimal mark or a "
            f"thousands separator: write {leading}.{trailing}0 or {leading}{trailing}."
        )
    return float(text.replace(",", "."))
