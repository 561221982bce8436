"""Order image files by the numbers in their names, and reject names that are not one gapless sequence."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from jaxtrack.errors import InputError

PLACEHOLDER = re.compile(r"%([0-9]{0,2})d")
INTEGER = re.compile(r"([0-9]+)")
DECIMAL = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_DATE = r"(?:19|20)\d\d(?:[01]\d[0-3]\d|[-_.][01]?\d[-_.][0-3]?\d)"
_CLOCK = r"[0-2]?\d[-_.:h][0-5]\d[-_.:m][0-5]\d"
_CLOCK_AFTER_DATE = rf"{_CLOCK}|(?!00)[0-2]\d[0-5]\d[0-5]\d|[0-2]\d[-_.:h][0-5]\d"
TIMESTAMP = re.compile(
    rf"(?<!\d)(?:{_DATE}(?:(?:[-_.t ]+| at )(?:{_CLOCK_AFTER_DATE}))?|{_CLOCK}|[1-9]\d{{7,}})(?!\d)",
    re.IGNORECASE,
)
"""A date, a time of day, both, or a number too large to count frames. Timestamps need no regular step."""
NON_TIME_LABEL = re.compile(
    r"(?<![a-z])(c|ch|channel|w|z|s|xy|pos|position|cam|camera|view|sh|shot|take|v)[ _-]?$", re.IGNORECASE
)
"""The text before a number that counts channels, depths, positions, cameras, shots or versions."""


class NumericField(NamedTuple):
    """A number that varies among the names of a sequence."""

    part_index: int
    """Its index in the result of `_split_name`."""
    values: list[Decimal]
    is_timestamp: bool


def match_pattern(pattern: str, files: Sequence[Path]) -> list[Path]:
    """Return the files whose names the printf `pattern` produces. `%d` accepts any zero padding."""
    prefix, width, suffix = (part.replace("%%", "%") for part in PLACEHOLDER.split(pattern, maxsplit=1))
    digits = f"[0-9]{{{int(width)}}}|[1-9][0-9]{{{int(width)},}}" if width else "[0-9]+"
    expression = re.compile(f"{re.escape(prefix)}(?:{digits}){re.escape(suffix)}")
    return [file for file in files if expression.fullmatch(file.name)]


def infer_pattern(example: Path, files: Sequence[Path]) -> tuple[Path, int]:
    """Return the printf pattern for the likeliest frame number in `example`, and its match count."""
    stem, candidates = example.stem.replace("%", "%%"), []
    for number in reversed(list(INTEGER.finditer(stem))):
        prefix, suffix = stem[: number.start()], stem[number.end() :] + example.suffix
        for placeholder in (f"%0{len(number[0])}d", "%d") if len(number[0]) > 1 else ("%d",):
            if (match_count := len(match_pattern(prefix + placeholder + suffix, files))) > 1:
                candidates.append(
                    (not NON_TIME_LABEL.search(prefix), match_count, prefix + placeholder + suffix)
                )
    _, match_count, pattern = max(candidates, key=lambda entry: entry[:2], default=(False, 1, example.name))
    return example.with_name(pattern), match_count


def sort_by_frame_number(files: Iterable[Path], number_syntax: re.Pattern[str] = INTEGER) -> list[Path]:
    """Sort `files` by name, comparing numbers by value, so that `2.png` precedes `10.png`."""
    return sorted(files, key=lambda file: _parse_name(file, number_syntax))


def sort_and_check_frames(files: Sequence[Path]) -> list[Path]:
    """Return `files` in frame order. Raise `InputError` for duplicates, mixed sequences and gaps."""
    number_syntax = DECIMAL if _has_decimal_numbers(files) else INTEGER
    files = sort_by_frame_number(files, number_syntax)
    keys = {file: _parse_name(file, number_syntax) for file in files}
    for file, next_file in itertools.pairwise(files):
        if keys[file] == keys[next_file]:
            raise InputError(
                f"{file} and {next_file.name} are the same frame: remove one{_suggest_pattern(file, files)}."
            )

    templates = [tuple(keys[file][::2]) for file in files]
    (template, count), *other_templates = collections.Counter(templates).most_common()
    if not other_templates:
        _check_numbers(files, number_syntax)
    elif count > 1:  # Otherwise the names share no template, and their order is alphabetical.
        example, other = files[templates.index(template)], files[templates.index(other_templates[0][0])]
        raise InputError(
            f"{other} does not match the name format of {example.name}"
            f"{_describe_text_difference(other, example)}: "
            f"move it to another directory{_suggest_pattern(example, files)}."
        )
    return files


def _split_name(file: Path, number_syntax: re.Pattern[str]) -> list[str]:
    """Return the parts of the stem: text at even indices, and numbers at odd indices."""
    return number_syntax.split(file.stem)


def _parse_name(file: Path, number_syntax: re.Pattern[str]) -> list[str | Decimal]:
    parts = _split_name(file, number_syntax)
    return [Decimal(part) if index % 2 else part.lower() for index, part in enumerate(parts)]


def _has_decimal_numbers(files: Sequence[Path]) -> bool:
    """Return whether digits around a period are one number, as in `t0.25`, or two, as in `shot2.0001`."""
    if all(DECIMAL.fullmatch(file.stem) for file in files):
        return True
    names = [_split_name(file, DECIMAL) for file in files]
    if len({tuple(parts[::2]) for parts in names}) > 1:
        return False
    for column in zip(*(parts[1::2] for parts in names), strict=True):
        values = sorted(map(Decimal, column))
        if any("." in text for text in column) and len(set(values)) == len(values) > 1:
            is_counter = len({len(text) for text in column}) == 1 and int(values[0]) == int(values[-1])
            return not is_counter and bool(TIMESTAMP.match(column[0]) or _find_gap(values) is None)
    return False


def _check_numbers(files: Sequence[Path], number_syntax: re.Pattern[str]) -> None:
    """Require that every varying number is a timestamp or increases with each file, without a gap."""
    fields = [field for field in _find_varying_fields(files, number_syntax) if not field.is_timestamp]
    parts = _split_name(files[0], number_syntax)
    labeled = [field for field in fields if NON_TIME_LABEL.search(parts[field.part_index - 1])]
    unordered = [field for field in fields if any(a >= b for a, b in itertools.pairwise(field.values))]
    if unordered or (labeled and len(fields) > 1):
        # Without a label, the number with the fewest values is the likeliest to count cameras or shots.
        field = min(labeled or unordered, key=lambda field: len(set(field.values)))
        other = next(
            file for file, value in zip(files, field.values, strict=True) if value != field.values[0]
        )
        label = re.split(r"[\W_]+(?=[^\W_])", parts[field.part_index - 1])[-1]
        first, second = (
            label + _split_name(file, number_syntax)[field.part_index] for file in (files[0], other)
        )
        raise InputError(
            f"The images in {other.parent} are more than one sequence: their names differ in {first!r} and "
            f"{second!r} as well as in time. Put each sequence in its own directory"
            f"{_suggest_pattern(files[0], files)}."
        )

    counters = [field for field in fields if not any("." in str(value) for value in field.values)]
    if not counters:
        return
    counter = min(counters, key=lambda field: field.values[-1] - field.values[0])
    gap = _find_gap(counter.values)
    if gap is not None and not _is_regular_clock(counter.values):
        index, step = gap
        width = len(_split_name(files[index], number_syntax)[counter.part_index])
        first, last = (
            f"{int(value):0{width}}"
            for value in (counter.values[index] + step, counter.values[index + 1] - step)
        )
        missing = f"numbers {first} to {last} are" if int(last) > int(first) else f"number {first} is"
        raise InputError(
            f"Frame {missing} missing between {files[index]} and {files[index + 1].name}: "
            "restore what is missing, or renumber the files with a constant step."
        )


def _find_varying_fields(files: Sequence[Path], number_syntax: re.Pattern[str]) -> list[NumericField]:
    names = [_split_name(file, number_syntax) for file in files]
    offsets = [0, *itertools.accumulate(map(len, names[0]))]
    spans = [match.span() for match in TIMESTAMP.finditer(files[0].stem)]
    fields = []
    for index in range(1, len(names[0]), 2):
        values = [Decimal(parts[index]) for parts in names]
        if len(set(values)) == 1:
            continue
        offset = offsets[index]
        is_timestamp = any(start <= offset < end for start, end in spans)
        # Milliseconds may follow a timestamp. A counter there differs by its step of 1.
        is_subsecond = (
            any(offset == end + 1 for _, end in spans)
            and len(names[0][index]) >= 3
            and statistics.median_low(b - a for a, b in itertools.pairwise(values)) not in (0, 1)
        )
        fields.append(NumericField(index, values, is_timestamp or is_subsecond))
    return fields


def _find_gap(values: Sequence[Decimal]) -> tuple[int, Decimal] | None:
    """Return the index before the first gap in increasing `values`, and their step.

    A step may vary by half, as rounded milliseconds (0, 33, 67) and rate conversions (0, 2, 5, 7) do.
    """
    steps = [b - a for a, b in itertools.pairwise(values)]
    step = min(steps)
    return next(((index, step) for index, other in enumerate(steps) if 2 * other > 3 * step), None)


def _is_regular_clock(values: Sequence[Decimal]) -> bool:
    """Return whether `values` have no gap when read as HHMM or HHMMSS, in which 100 follows 59."""
    if any(value % 100 >= 60 for value in values):
        return False
    seconds = [value // 10_000 * 3600 + value // 100 % 100 * 60 + value % 100 for value in values]
    return _find_gap(seconds) is None


def _describe_text_difference(file: Path, example: Path) -> str:
    """Return a clause with the first word that differs, such as `left` and `right`."""
    words = (re.findall(r"[^\W\d_]+", path.stem) for path in (file, example))
    differences = (f" ({a!r} instead of {b!r})" for a, b in zip(*words, strict=False) if a != b)
    return next(differences, "")


def _suggest_pattern(example: Path, files: Sequence[Path]) -> str:
    pattern, match_count = infer_pattern(example, files)
    return f", or select one sequence with a pattern such as {pattern}" if match_count > 1 else ""
