"""Conversion of plain data to dataclasses, range checks and the format version check."""

import math
from dataclasses import dataclass, field
from typing import Literal

import pytest

from jaxtrack import InputError
from jaxtrack.config import build, check_range, merge_tables
from jaxtrack.formats import check_format_version


@dataclass(frozen=True)
class LayerConfig:
    width: int = 8


@dataclass(frozen=True)
class PluginConfig:
    seed: int | str = 0
    scale: float | Literal["auto"] = "auto"
    stride: Literal[1, 2] = 1
    normalize: bool | None = None
    head: LayerConfig | None = None
    layers: list[LayerConfig] = field(default_factory=list)
    weights: dict[str, float] = field(default_factory=dict)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("seed", 3, 3),
        ("seed", "random", "random"),
        ("scale", 2, 2.0),
        ("scale", "auto", "auto"),
        ("normalize", False, False),
        ("head", False, None),
        ("head", None, None),
        ("head", True, LayerConfig()),
        ("layers", [{"width": 4}, {}], [LayerConfig(4), LayerConfig()]),
        ("weights", {"a": 1}, {"a": 1.0}),
    ],
)
def test_build_converts_unions_lists_and_dicts(key, value, expected):
    actual = getattr(build(PluginConfig, {key: value}), key)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": 1.5}, "model.seed must be of type int | str, got 1.5."),
        ({"stride": 3}, "Unknown model.stride '3': choose from 1, 2."),
        ({"head": 3}, "model.head must be a table, got 3."),
        ({"layers": [{"widht": 4}]}, "Unknown key 'model.layers.widht': did you mean 'model.layers.width'?"),
        ({"weights": {"a": math.inf}}, "model.weights.a must be finite, got inf."),
    ],
)
def test_build_errors_name_the_key_and_the_value(values, message):
    with pytest.raises(InputError) as error:
        build(PluginConfig, values, "model.")
    assert str(error.value) == message


@pytest.mark.parametrize(
    ("valid", "invalid", "bounds", "message"),
    [
        (64, 100, {"minimum": 1, "maximum": 64}, "x must be from 1 to 64, got 100."),
        (0, math.nan, {"minimum": 0}, "x must be at least 0, got nan."),
        ((3, 1), (3, 0), {"above": 0}, "x must be positive, got (3, 0)."),
        (0, 1, {"minimum": 0, "below": 1}, "x must be at least 0 and less than 1, got 1."),
    ],
)
def test_range_errors_name_the_bounds_and_the_value(valid, invalid, bounds, message):
    check_range("x", valid, **bounds)
    with pytest.raises(InputError) as error:
        check_range("x", invalid, **bounds)
    assert str(error.value) == message


def test_merge_tables_follows_dotted_paths():
    merged = merge_tables({"a": {"b": 1, "c": 2}, "d": None}, {"a.b": 3, "d.e": 4})
    assert merged == {"a": {"b": 3, "c": 2}, "d": {"e": 4}}


def test_only_a_later_format_version_is_rejected():
    check_format_version(2, 2, "a.npz")
    with pytest.raises(InputError, match=r"a\.npz has format version 3, .* up to 2: upgrade"):
        check_format_version(3, 2, "a.npz")
