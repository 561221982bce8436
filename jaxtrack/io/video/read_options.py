"""The options that change how a video is read."""

import math
import operator
from dataclasses import asdict, dataclass
from typing import Any

from jaxtrack.config import require
from jaxtrack.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """Validated arguments of `open_video`. None selects the default."""

    fps: float | None = None
    channel: int | None = None
    intensity_range: tuple[float, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set, in a form that a JSON round trip leaves equal."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value is not None
        }


DEFAULT_OPTIONS = ReadOptions()


def parse_read_options(fps: Any = None, channel: Any = None, intensity_range: Any = None) -> ReadOptions:
    """Convert the arguments to Python numbers. Raise `InputError` for a value that is not allowed."""
    return ReadOptions(
        None if fps is None else _parse_fps(fps),
        None if channel is None else _parse_channel(channel),
        None if intensity_range is None else _parse_intensity_range(intensity_range),
    )


def _parse_fps(value: Any) -> float:
    message = f"fps (--fps) must be a finite number greater than 0, got {value!r}."
    try:
        fps = float(value)
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    require(0 < fps < math.inf, message)
    return fps


def _parse_channel(value: Any) -> int:
    message = f"channel (--channel) must be an integer that counts from 0, got {value!r}."
    try:
        channel = operator.index(value)
    except TypeError as error:
        raise InputError(message) from error
    require(channel >= 0, message)
    return channel


def _parse_intensity_range(value: Any) -> tuple[float, float]:
    message = (
        "intensity_range (--intensity-range) must be two finite numbers (low, high) with low < high, "
        f"got {value!r}."
    )
    try:
        low, high = map(float, value)
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    require(-math.inf < low < high < math.inf, message)
    return low, high
