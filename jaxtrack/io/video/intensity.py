"""Map values of any depth to 8 bits, with one scale for a whole clip."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32, Float64, Shaped, UInt8

MAX_SAMPLE_COUNT = 32
MAX_QUANTILE_PIXELS = 65_536
PATCH_SIZE = 128
OUTLIER_RATIO = 4
"""Values are outliers if the clip's range is this many times smaller without them."""
TAIL_RATIO = 8
"""A tail is long if it spans this many times the range of the bulk of the pixels."""
TAIL_LEVELS = 85.0
"""The output levels, of 255, that a compressed tail gets."""
MIN_TEXTURE_CORRELATION = 0.5

RawImage = Shaped[np.ndarray, "H W *channels"]


@dataclass(frozen=True)
class IntensityScale:
    """A piecewise linear map from increasing stored `values` to output `levels`, clipped at both ends."""

    values: tuple[float, ...] = (0.0, 255.0)
    levels: tuple[float, ...] = (0.0, 255.0)

    @property
    def span(self) -> float:
        return self.values[-1] - self.values[0]

    @property
    def is_linear(self) -> bool:
        return len(self.values) == 2

    def apply(self, image: Shaped[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
        """Return the 8-bit levels, which may be `image` itself. NaN maps to 0."""
        if image.dtype == np.uint8 and self == IntensityScale():
            return image
        if image.dtype in (np.uint8, np.uint16):
            return self._lookup_table.take(image)
        return self._compute_levels(image)

    @functools.cached_property
    def _lookup_table(self) -> UInt8[np.ndarray, " 65536"]:
        return self._compute_levels(np.arange(2**16))

    def _compute_levels(self, image: Shaped[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
        if self.is_linear:  # Several times faster than `np.interp`.
            levels = (image.astype(np.float32) - self.values[0]) * (255 / self.span)
        else:
            levels = np.interp(image, self.values, self.levels)
        return np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)


class ImageStatistics(NamedTuple):
    ranges: Float64[np.ndarray, "3 2"]
    """(min, max) of all pixels, without saturated pixels, and also without isolated pixels. NaN if empty."""
    percentiles: Float64[np.ndarray, " 3"]
    """The 10th, 50th and 90th. The pixels between the 10th and the 90th are the bulk."""
    patch: Float32[np.ndarray, "h w C"]
    """A crop of the center."""


class ScaleEstimate(NamedTuple):
    scale: IntensityScale
    has_signal: bool
    """False if the clip is constant or only noise."""
    is_constant: bool


def select_sample_indices(candidates: Sequence[int], frame_count: int) -> list[int]:
    """Return sorted frame indices spread over `candidates`, with two pairs of consecutive frames."""
    positions = np.linspace(0, len(candidates) - 1, MAX_SAMPLE_COUNT - 2).round().astype(int)
    indices = [candidates[position] for position in positions]
    successors = [min(indices[len(indices) * third // 3] + 1, frame_count - 1) for third in (1, 2)]
    return sorted({*indices, *successors})


def compute_statistics(image: Shaped[np.ndarray, "H W C"]) -> ImageStatistics:
    """Summarize one sampled frame. Non-finite values are ignored."""
    values = image.astype(np.float32, order="C")
    is_finite = np.isfinite(values)
    if not is_finite.all():
        values[~is_finite] = np.median(values[is_finite]) if is_finite.any() else np.nan
    height, width = values.shape[:2]
    top, left = max(0, height - PATCH_SIZE) // 2, max(0, width - PATCH_SIZE) // 2
    patch = values[top : top + PATCH_SIZE, left : left + PATCH_SIZE].copy()
    stride = math.ceil(math.sqrt(height * width / MAX_QUANTILE_PIXELS))
    percentiles = np.percentile(values[::stride, ::stride].astype(np.float64), (10, 50, 90))

    ranges = np.full((3, 2), np.nan)
    ranges[0] = values.min(), values.max()
    is_unsaturated = values < _get_saturation_threshold(ranges[0, 1])
    if is_unsaturated.any():
        if not is_unsaturated.all():
            values[~is_unsaturated] = np.median(values[is_unsaturated])
        despeckled = cv2.medianBlur(values, 3)
        ranges[1:] = (values.min(), values.max()), (despeckled.min(), despeckled.max())
    return ImageStatistics(ranges, percentiles, patch)


def estimate_scale(samples: Sequence[ImageStatistics]) -> ScaleEstimate:
    """Choose the scale of a clip from the statistics of its sampled frames, in time order.

    Extreme pixels are outliers only if the other pixels hold a signal. On a background of noise they
    are the signal, as fluorescent spots are.
    """
    samples = _drop_outlier_frames([sample for sample in samples if np.isfinite(sample.ranges[0]).all()])
    if not samples:
        return ScaleEstimate(IntensityScale(), has_signal=False, is_constant=True)
    ranges = np.stack([sample.ranges for sample in samples])
    (low, high), *candidates = zip(
        np.fmin.reduce(ranges[..., 0]).tolist(), np.fmax.reduce(ranges[..., 1]).tolist(), strict=True
    )
    bulk_low, median, bulk_high = np.median([sample.percentiles for sample in samples], axis=0).tolist()
    bulk_span, has_texture = bulk_high - bulk_low, _has_texture(samples)

    def has_signal(span: float) -> bool:
        return span > (0 if has_texture else TAIL_RATIO * bulk_span)

    if not _is_converted_from_8_bits(samples, low, high):
        for inner_low, inner_high in candidates:
            span = inner_high - inner_low
            if high - low > OUTLIER_RATIO * span and inner_low <= median <= inner_high and has_signal(span):
                low, high = inner_low, inner_high
        knees = max(low, bulk_low - bulk_span / 2), min(high, bulk_high + bulk_span / 2)
        if has_texture and high - low > TAIL_RATIO * (knees[1] - knees[0]) > 0:
            return ScaleEstimate(_compress_tails(low, *knees, high), has_signal=True, is_constant=False)
    white = _get_conventional_white(low, high)
    scale = IntensityScale((0.0, white) if white else (low, high if high > low else low + 1))
    return ScaleEstimate(scale, has_signal(high - low), is_constant=high == low)


def _get_saturation_threshold(maximum: float) -> float:
    """Return the start of the top 256th of the bit depth that `maximum` implies, or of 0 to 1."""
    ceiling = 2.0 ** math.ceil(math.log2(maximum)) if maximum > 0 else 0.0
    return ceiling * 255 / 256 if ceiling == 1 or ceiling >= 256 else math.inf


def _get_conventional_white(low: float, high: float) -> float | None:
    """Return 1 or 255 if the values fill most of the range from 0 to it."""
    return next((white for white in (1.0, 255.0) if low >= 0 and white / 2 < high <= white), None)


def _is_converted_from_8_bits(samples: Sequence[ImageStatistics], low: float, high: float) -> bool:
    """Return whether the clip is 8-bit data in another dtype, which must give the uint8 clip's result."""
    if not (white := _get_conventional_white(low, high)):
        return False
    levels = np.concatenate([sample.patch.ravel() for sample in samples]) * (255 / white)
    return bool(np.allclose(levels, np.rint(levels), rtol=0, atol=0.01))


def _drop_outlier_frames(samples: list[ImageStatistics]) -> list[ImageStatistics]:
    """Drop flashes and dropouts: up to an eighth of the frames, whose bulk is far from the median range."""
    ranges = [sample.ranges[1] for sample in samples if np.isfinite(sample.ranges[1]).all()]
    if len(samples) < 3 or not ranges:
        return samples
    low, high = np.median(ranges, axis=0)
    margin = (OUTLIER_RATIO - 1) * (high - low)
    inliers = [
        sample
        for sample in samples
        if low - margin <= sample.percentiles[0] and sample.percentiles[2] <= high + margin
    ]
    return inliers if margin and len(samples) - len(inliers) <= math.ceil(len(samples) / 8) else samples


def _has_texture(samples: Sequence[ImageStatistics]) -> bool:
    """Return whether the bulk is correlated across space, or across frames at a nonzero shift.

    Sensor noise is neither: its fixed pattern does not move.
    """
    spectra = []
    for sample in samples:
        patch = sample.patch.clip(sample.percentiles[0], sample.percentiles[2]).mean(axis=2, dtype=np.float64)
        if np.ptp(patch):
            spectra.append(np.fft.fft2((patch - patch.mean()) / np.linalg.norm(patch - patch.mean())))
    if not spectra or min(spectra[0].shape) < 3:
        return False
    # A lag of 2 pixels, since demosaicing and compression correlate the noise of adjacent pixels.
    spatial = np.median([np.fft.ifft2(abs(spectrum) ** 2).real[(0, 2), (2, 0)].min() for spectrum in spectra])
    temporal = (np.fft.ifft2(a * b.conj()).real.ravel()[1:].max() for a, b in itertools.pairwise(spectra))
    return any(correlation > MIN_TEXTURE_CORRELATION for correlation in itertools.chain([spatial], temporal))


def _compress_tails(low: float, low_knee: float, high_knee: float, high: float) -> IntensityScale:
    """Return a scale with `TAIL_LEVELS` levels for each long tail, and the rest between the knees."""
    values, levels = [low, high], [0.0, 255.0]
    if high - high_knee > high_knee - low_knee:
        values.insert(1, high_knee)
        levels.insert(1, 255 - TAIL_LEVELS)
    if low_knee - low > high_knee - low_knee:
        values.insert(1, low_knee)
        levels.insert(1, TAIL_LEVELS)
    return IntensityScale(tuple(values), tuple(levels))
