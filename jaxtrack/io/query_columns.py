"""Read queries by column name from data frames, structured arrays, dicts and lists of records."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.io.query_table import Record, normalize_column_name

MISSING_VALUES = ("None", "nan", "<NA>")
"""How Python, NumPy and pandas print a missing value."""

Columns = list[tuple[Any, Any]]
"""Each column's label and values."""


def read_records(value: Any, axes: str) -> list[Record] | None:
    """Return the rows of `value` as a CSV file would hold them, or None if its columns have no names.

    `axes` are the required columns, one letter each. `name` is optional, and other columns are ignored.
    """
    columns = _get_columns(value)
    if columns is None:
        return None
    given_labels = [label for label, _ in columns]
    labels = [normalize_column_name(str(label)) for label in given_labels]
    require(
        all(labels.count(axis) == 1 for axis in axes) and labels.count("name") <= 1,
        f"Queries with named columns need one each of ({', '.join(axes)}), got {given_labels}: "
        f"rename the columns, or pass an array with rows of ({', '.join(axes)}).",
    )
    selected = {
        label: np.asarray(list(values.values()) if isinstance(values, Mapping) else values, object)
        for label, (_, values) in zip(labels, columns, strict=True)
        if label in (*axes, "name")
    }
    shapes = {label: values.shape for label, values in selected.items()}
    row_shapes = set(shapes.values()) - {()}  # A scalar applies to every row, as in {"t": 0, ...}.
    if len(row_shapes) > 1 or any(len(shape) > 1 for shape in row_shapes):
        raise InputError(f"The query columns must be 1-D and of equal length, got the shapes {shapes}.")
    rows = zip(*np.broadcast_arrays(*map(np.atleast_1d, selected.values())), strict=True)
    cells = (dict(zip(selected, map(_format_cell, row), strict=True)) for row in rows)
    return [(f"Query row {index}", row) for index, row in enumerate(cells, 1) if any(row.values())]


def _get_columns(value: Any) -> Columns | None:
    if isinstance(value, Sequence) and not hasattr(value, "_fields"):
        return _transpose_records(value)
    columns = _get_items(value)
    if columns is None:
        return None
    # A pandas index may hold t or name.
    levels = [
        name for name in getattr(getattr(value, "index", None), "names", []) if name not in dict(columns)
    ]
    return columns + [(name, value.index.get_level_values(name)) for name in levels if name]


def _get_items(value: Any) -> Columns | None:
    """Return a table's columns or a record's fields, or None if they have only integer labels."""
    items: Iterable[tuple[Any, Any]]
    if hasattr(value, "items"):  # A mapping, or a pandas DataFrame or Series.
        items = value.items()
    elif hasattr(value, "_fields"):
        items = value._asdict().items()
    else:  # A structured array, an Arrow table or a Polars DataFrame.
        names = getattr(getattr(value, "dtype", None), "names", None)
        names = names or getattr(value, "column_names", None) or getattr(value, "columns", ())
        items = ((name, value[name]) for name in names)
    columns = list(items)
    is_positional = all(isinstance(label, Integral) for label, _ in columns)
    return None if is_positional and not isinstance(value, Mapping) else columns


def _transpose_records(rows: Sequence[Any]) -> Columns | None:
    if not rows or _get_items(rows[0]) is None:
        return None
    records = [dict(_get_items(row) or []) for row in rows]
    require(all(records), "The query rows must all have named fields, as the first one has, or none.")
    labels = dict.fromkeys(label for record in records for label in record)
    return [(label, [record.get(label) for record in records]) for label in labels]


def _format_cell(value: Any) -> str:
    if isinstance(value, str | bytes):
        return (value.decode(errors="replace") if isinstance(value, bytes) else value).strip()
    text = str(value)
    return "" if text in MISSING_VALUES else text
