"""Convert images of any depth and channel count to 8-bit RGB."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Shaped, UInt8

from jaxtrack.config import require
from jaxtrack.io.video.intensity import IntensityScale, RawImage, compute_statistics, estimate_scale
from jaxtrack.io.video.read_options import ReadOptions

OPAQUE_ALPHA_VALUES = (1, 255, 65_535)


@dataclass(frozen=True)
class RgbConverter:
    channel: int | None = None
    scales: tuple[IntensityScale, ...] = (IntensityScale(),)
    """One scale for all channels, or one for each."""
    notes: tuple[str, ...] = ()
    is_constant: bool = False
    """Whether the scale was estimated from frames that all hold one value."""

    def convert(self, image: RawImage) -> UInt8[np.ndarray, "H W 3"]:
        """Return a new array. One channel is gray, two are red and green, and alpha is dropped."""
        values = _select_channels(image, self.channel)
        if len(self.scales) == 1:
            levels = self.scales[0].apply(values)
        else:
            levels = np.dstack([scale.apply(values[..., index]) for index, scale in enumerate(self.scales)])
        if levels.shape[2] == 1:
            return cv2.cvtColor(np.ascontiguousarray(levels), cv2.COLOR_GRAY2RGB)
        if levels.shape[2] == 2:
            return np.dstack([levels, np.zeros_like(levels[..., 0])])
        return np.array(levels, order="C")


def create_converter(
    source_name: str | Path, samples: Iterable[RawImage], options: ReadOptions, *, is_color: bool = True
) -> RgbConverter:
    """Return the converter of a clip, or raise `InputError` if it would lose a channel.

    Args:
        source_name: The subject of error messages.
        samples: The frames at `select_sample_indices`. They are read only as far as is necessary.
        options: The user's `channel` and `intensity_range`.
        is_color: Whether the channels are RGB or RGBA, as opposed to independent measurements.
    """
    images: Iterator[Shaped[np.ndarray, "H W C"]] = map(np.atleast_3d, samples)
    first = next(images)
    _check_channels(source_name, first, options.channel, is_color)
    if options.intensity_range:
        return RgbConverter(options.channel, (IntensityScale(options.intensity_range),))
    if first.dtype == np.uint8:
        return RgbConverter(options.channel)

    selected = (_select_channels(image, options.channel) for image in itertools.chain([first], images))
    groups = ([image] if is_color else np.dsplit(image, image.shape[2]) for image in selected)
    statistics = [list(map(compute_statistics, group)) for group in groups]
    estimates = [estimate_scale(column) for column in zip(*statistics, strict=True)]
    # A channel of noise is not stretched: it gets the gain of the channel with the widest range.
    max_span = max(estimate.scale.span for estimate in estimates)
    scales = tuple(
        scale if has_signal else IntensityScale((scale.values[0], scale.values[0] + max_span))
        for scale, has_signal, _ in estimates
    )
    ranges = ", ".join(f"{scale.values[0]:g} to {scale.values[-1]:g}" for scale in scales)
    compression = "" if all(scale.is_linear for scale in scales) else ", with the extremes compressed"
    note = f"Values from {ranges} were mapped to 8 bits{compression}; --intensity-range sets another range."
    is_constant = all(estimate.is_constant for estimate in estimates)
    return RgbConverter(options.channel, scales, (note,), is_constant)


def _select_channels(image: RawImage, channel: int | None) -> Shaped[np.ndarray, "H W C"]:
    """Return `channel`, or the first three. A gray image is kept, since a color sequence may contain some."""
    values = np.atleast_3d(image)
    return values[..., :3] if channel is None or values.shape[2] == 1 else values[..., channel : channel + 1]


def _check_channels(
    source_name: str | Path, image: Shaped[np.ndarray, "H W C"], channel: int | None, is_color: bool
) -> None:
    channel_count = image.shape[2]
    allowed = f"from 0 to {channel_count - 1} (channels count from 0)"
    if channel is not None:
        require(
            channel < channel_count,
            f"{source_name} has no channel {channel}: channel (--channel) must be {allowed}.",
        )
    elif channel_count > 3:
        require(
            is_color and channel_count == 4 and _is_rgba(image),
            f"{source_name} has {channel_count} channels, and only 3 can be tracked together: "
            f"select one with channel (--channel), {allowed}.",
        )


def _is_rgba(image: Shaped[np.ndarray, "H W 4"]) -> bool:
    """Return False if the fourth channel holds the signal, and so is not alpha."""
    alpha_low, alpha_high = float(image[..., 3].min()), float(image[..., 3].max())
    if alpha_low == alpha_high:
        return True
    color_span = float(image[..., :3].max()) - float(image[..., :3].min())
    is_signal = (
        color_span == 0 if alpha_high in OPAQUE_ALPHA_VALUES else 8 * color_span < alpha_high - alpha_low
    )
    return not is_signal
