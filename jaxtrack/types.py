"""Value types that several packages share. This module does not import JAX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

EXTRA_PREFIX = "extra_"
"""Precedes an extra output's name wherever it is stored next to other arrays, as in `tracks.npz`."""


@dataclass(frozen=True, eq=False)
class Predictions[Array]:
    """What a tracker predicts for N points in T frames. Every array has the leading axes `[T, N]`.

    The methods return a plain `Predictions`, without the fields of a subclass.
    """

    xy: Array
    """float32 `[T, N, 2]`: positions in pixels. The center of the first pixel is (0, 0)."""
    visible: Array
    """bool `[T, N]`."""
    confidence: Array
    """float32 `[T, N]`, from 0 to 1."""
    extras: dict[str, Array] = field(default_factory=dict, kw_only=True)
    """The model's `Estimates.extras` by name, each `[T, N, ...]`.

    Where a point is not tracked, floating-point values are NaN and all others are 0.
    """

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> "Predictions[Any]":
        """Invert `get_arrays`. Other keys are ignored."""
        extras = {
            key.removeprefix(EXTRA_PREFIX): arrays[key] for key in arrays if key.startswith(EXTRA_PREFIX)
        }
        return Predictions(arrays["xy"], arrays["visible"], arrays["confidence"], extras=extras)

    def get_arrays(self) -> dict[str, Array]:
        """Return every array under its key in `tracks.npz`."""
        extras = {EXTRA_PREFIX + name: array for name, array in self.extras.items()}
        return {"xy": self.xy, "visible": self.visible, "confidence": self.confidence, **extras}

    def map_arrays(self, function: Callable[[Any], Any]) -> "Predictions[Any]":
        """Return the predictions with `function` applied to every array."""
        return Predictions.from_arrays({key: function(array) for key, array in self.get_arrays().items()})

    def select(self, index: Any) -> "Predictions[np.ndarray]":
        """Return `array[index]` of every array."""
        return self.map_arrays(lambda array: array[index])

    def assign(self, index: Any, source: "Predictions[Any]") -> None:
        """Set `array[index]` in place, for every array that `source` has."""
        targets: dict[str, Any] = self.get_arrays()
        for key, values in source.get_arrays().items():
            targets[key][index] = values


def get_fill_value(dtype: Any) -> int | float:
    """Return the value of an extra output where a point is not tracked."""
    return np.nan if np.issubdtype(dtype, np.floating) else 0


def create_empty_predictions(
    frame_count: int, point_count: int, extras_like: Mapping[str, Any] | None = None
) -> Predictions[np.ndarray]:
    """Return hidden points at (0, 0), with extras of the trailing shapes and dtypes of `extras_like`."""
    shape = frame_count, point_count
    extras = {
        name: np.full((*shape, *array.shape[2:]), get_fill_value(array.dtype), array.dtype)
        for name, array in (extras_like or {}).items()
    }
    xy = np.zeros((*shape, 2), np.float32)
    return Predictions(xy, np.zeros(shape, bool), np.zeros(shape, np.float32), extras=extras)


def concatenate_predictions(parts: Sequence[Predictions[np.ndarray]]) -> Predictions[np.ndarray]:
    """Concatenate along the frame axis. Extra outputs that a part lacks get the fill value."""
    extras_like = {name: array for part in parts for name, array in part.extras.items()}
    result = create_empty_predictions(sum(len(part.xy) for part in parts), parts[0].xy.shape[1], extras_like)
    offset = 0
    for part in parts:
        result.assign(slice(offset, offset + len(part.xy)), part)
        offset += len(part.xy)
    return result
