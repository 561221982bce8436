"""Conversion of plain data to frozen dataclasses, and checks whose errors name the key and its value.

The conversion is not delegated to a library. msgspec ignores unknown keys of a plain dataclass, and its
errors omit the value and the allowed choices. pydantic adds about 0.1 s to every start.
"""

import contextlib
import dataclasses
import difflib
import math
from collections.abc import Collection, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from jaxtrack.errors import InputError


def require(condition: bool, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def check_range(
    name: str,
    value: Any,
    minimum: int | float | None = None,
    maximum: int | float | None = None,
    *,
    above: int | float | None = None,
    below: int | float | None = None,
) -> None:
    """Check a number, or every number of a tuple or list, against the given bounds.

    Args:
        name: The parameter's name, for the error message.
        value: The number or numbers to check.
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.
        above: The exclusive lower bound.
        below: The exclusive upper bound.

    Raises:
        InputError: If a number is NaN or violates a bound.
    """
    if all(
        (minimum is None or number >= minimum)
        and (maximum is None or number <= maximum)
        and (above is None or number > above)
        and (below is None or number < below)
        for number in (value if isinstance(value, list | tuple) else [value])
    ):
        return
    if minimum is not None and maximum is not None:
        allowed = f"from {minimum} to {maximum}"
    else:
        bounds = {"at least": minimum, "greater than": above, "at most": maximum, "less than": below}
        phrases = [f"{relation} {bound}" for relation, bound in bounds.items() if bound is not None]
        allowed = " and ".join("positive" if phrase == "greater than 0" else phrase for phrase in phrases)
    raise InputError(f"{name} must be {allowed}, got {value}.")


def make_unknown_name_error(category: str, name: str, known_names: Collection[str]) -> InputError:
    """Return an error that suggests the closest of `known_names`, or lists them if none is close."""
    matches = difflib.get_close_matches(name, list(known_names), n=1)
    advice = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(known_names)}."
    return InputError(f"Unknown {category} {name!r}: {advice}")


def merge_tables(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied recursively. A key may be a path, as in "language.mapping"."""
    result = dict(base)
    for path, value in changes.items():
        key, _, subpath = path.partition(".")
        if subpath:
            value = {subpath: value}
        if isinstance(value, Mapping):
            old_value = result.get(key)
            value = merge_tables(old_value if isinstance(old_value, Mapping) else {}, value)
        result[key] = value
    return result


def build[Config](config_class: type[Config], values: Mapping[str, Any], prefix: str = "") -> Config:
    """Create a dataclass instance from plain data, checking each value against its field's annotation.

    A field may be a scalar, a `Literal`, a dataclass, a `tuple`, `list` or `dict` of those, or a union.
    A single value is accepted for a sequence of any length. TOML has no null, so `false` means None
    for an optional field, and `true` selects the defaults of an optional dataclass.

    Args:
        config_class: The dataclass.
        values: Its fields by name, as read from TOML or JSON.
        prefix: The table's path in its file, such as "model.", for error messages.

    Raises:
        InputError: If a key is unknown, or a value has the wrong type or is not finite.
    """
    annotations = get_type_hints(config_class)
    known_keys = [prefix + field.name for field in dataclasses.fields(config_class)]  # type: ignore[arg-type]
    for key in values:
        if prefix + key not in known_keys:
            raise make_unknown_name_error("key", prefix + key, known_keys)
    fields = {key: _convert(annotations[key], value, prefix + key) for key, value in values.items()}
    return config_class(**fields)


def _convert(annotation: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return value
    if origin is Literal:
        if value not in arguments:
            raise make_unknown_name_error(key, str(value), [str(choice) for choice in arguments])
        return value
    if origin in (UnionType, Union):
        return _convert_union(annotation, value, key)
    if origin is list or (origin is tuple and arguments[-1] is Ellipsis):
        items = value if isinstance(value, list | tuple) else [value]
        return origin(_convert(arguments[0], item, key) for item in items)
    if origin is tuple:
        has_length = isinstance(value, list | tuple) and len(value) == len(arguments)
        require(has_length, f"{key} must be a list of {len(arguments)} values, got {value!r}.")
        return tuple(_convert(argument, item, key) for argument, item in zip(arguments, value, strict=True))
    if origin is dict:
        require(isinstance(value, Mapping), f"{key} must be a table, got {value!r}.")
        return {name: _convert(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        require(isinstance(value, annotation | Mapping), f"{key} must be a table, got {value!r}.")
        return build(annotation, value, f"{key}.") if isinstance(value, Mapping) else value
    if annotation is float and type(value) in (int, float):
        require(math.isfinite(value), f"{key} must be finite, got {value}.")
        return float(value)
    require(type(value) is annotation, f"{key} must be of type {annotation.__name__}, got {value!r}.")
    return value


def _convert_union(annotation: Any, value: Any, key: str) -> Any:
    """Convert `value` to its own type if that is a member, and otherwise to the first that accepts it."""
    members = get_args(annotation)
    if type(value) in members:
        return _convert(type(value), value, key)
    if value is False and NoneType in members:
        return None
    candidates = [member for member in members if member is not NoneType]
    if len(candidates) == 1:
        selects_defaults = value is True and dataclasses.is_dataclass(candidates[0])
        return _convert(candidates[0], {} if selects_defaults else value, key)
    for member in candidates:
        with contextlib.suppress(InputError):
            return _convert(member, value, key)
    raise InputError(f"{key} must be of type {annotation}, got {value!r}.")
