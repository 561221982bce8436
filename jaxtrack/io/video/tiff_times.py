"""The frame times that the OME, ImageJ or LSM metadata of a TIFF file states."""

import math
import unicodedata
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from jaxtyping import Float64

from jaxtrack.io.video.tiff_layout import find_ome_pixels

UNIT_SPELLINGS = {
    1e-15: "fs fsec femtosec femtosecond",
    1e-12: "ps psec picosec picosecond",
    1e-9: "ns nsec nanosec nanosecond",
    1e-6: "us usec μs μsec microsec microsecond",
    1e-3: "ms msec milli millisec millisecond",
    1e-2: "cs",
    1e-1: "ds",
    1.0: "s sec second",
    60.0: "m mn min minute",
    1e3: "ks",
    3600.0: "h hr hour",
    86_400.0: "d day",
    604_800.0: "wk week",
}
SECONDS_PER_UNIT = {name: seconds for seconds, names in UNIT_SPELLINGS.items() for name in names.split()}


class UnknownTimeUnitError(ValueError):
    """The metadata states times in a unit, the only argument, that is not in `SECONDS_PER_UNIT`."""


def read_times(file: tifffile.TiffFile, frame_count: int) -> Float64[np.ndarray, " T"] | None:
    """Return seconds from the first frame, or None if the file states no timing."""
    interval = math.nan
    if (pixels := find_ome_pixels(file)) is not None:
        if (times := _read_ome_plane_times(pixels, frame_count)) is not None:
            return times
        interval = _convert_to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit"))
    if not interval > 0 and (metadata := file.imagej_metadata):
        interval = _convert_to_seconds(metadata.get("finterval"), metadata.get("tunit"))
        if not interval > 0 and (fps := _parse_number(metadata.get("fps"))) > 0:
            interval = 1 / fps
    if not interval > 0 and file.is_lsm:
        interval = _parse_number((file.lsm_metadata or {}).get("TimeIntervall"))
    return np.arange(frame_count) * interval if 0 < interval < math.inf else None


def _read_ome_plane_times(pixels: ElementTree.Element, frame_count: int) -> Float64[np.ndarray, " T"] | None:
    """Return the acquisition time of each frame's first plane, if all are stated and they increase."""
    seconds = {
        _parse_number(plane.get("TheT")): _convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit"))
        for plane in reversed(pixels.findall("{*}Plane"))
    }
    times = np.array([seconds.get(index, math.nan) for index in range(frame_count)])
    return times - times[0] if np.isfinite(times).all() and (np.diff(times) > 0).all() else None


def _convert_to_seconds(value: Any, unit: Any) -> float:
    """Return NaN if `value` is missing. In both OME and ImageJ, `unit` defaults to seconds."""
    number = _parse_number(value)
    if not abs(number) > 0:
        return number
    # NFKC maps the micro sign to the Greek letter. ImageJ writes it as a Java escape.
    name = unicodedata.normalize("NFKC", str(unit or "s")).lower().strip(" .").replace("\\u00b5", "u")
    if seconds := SECONDS_PER_UNIT.get(name) or SECONDS_PER_UNIT.get(name.removesuffix("s")):
        return number * seconds
    raise UnknownTimeUnitError(unit)


def _parse_number(value: Any) -> float:
    """Return NaN if `value` is missing or not a number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
