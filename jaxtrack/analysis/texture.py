"""GIFT's five texture measures, computed in small windows around points, and its three texture classes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxtrack.config import require
from jaxtrack.extras import import_extra
from jaxtrack.io.video import Frame, Video
from jaxtrack.labels import LabeledTracks

WINDOW_SIZES = (5, 7, 9, 11)
FAST_THRESHOLD = 20
"""The corner detector's threshold, which is ORB's default."""
LOW_FREQUENCY = 0.15
"""The cutoff between low and high frequencies, in cycles per pixel."""
MAX_FRAMES = 8
MAX_POINTS_PER_FRAME = 256
CLASSES = ("low", "mid", "high")
VOTING_MEASURES = ("glcm_contrast", "lbp_entropy", "orb_points", "rgb_variance", "high_freq_energy")
"""The score of each measure that votes on an object's class. All increase with texture."""

Scores = dict[str, float]
PointScores = dict[str, Float[np.ndarray, " N"]]


def measure_each_point(image: Frame, xy: Float[np.ndarray, "N 2"]) -> PointScores:
    """Return each point's scores, averaged over `WINDOW_SIZES`. `image` is reflected at its borders."""
    radius = WINDOW_SIZES[-1] // 2 + 1  # A local binary pattern reads one pixel beyond the window.
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)
    gray, is_corner = cv2.cvtColor(padded, cv2.COLOR_RGB2GRAY), np.zeros(padded.shape[:2], bool)
    detector: Any = cv2.FastFeatureDetector.create(FAST_THRESHOLD)
    for corner in detector.detect(gray):
        is_corner[int(corner.pt[1]), int(corner.pt[0])] = True

    height, width = image.shape[:2]
    x, y = np.rint(xy).astype(int).clip(0, (width - 1, height - 1)).T
    offsets = np.arange(2 * radius + 1)
    patch_index = y[:, None, None] + offsets[:, None], x[:, None, None] + offsets
    rgb_patches, gray_patches, corner_patches = padded[patch_index], gray[patch_index], is_corner[patch_index]
    local_binary_pattern = import_extra("skimage.feature", "gift").local_binary_pattern
    patterns = local_binary_pattern(np.concatenate(gray_patches), 8, 1)
    patterns = patterns.reshape(gray_patches.shape).astype(int)

    window_scores = []
    for size in WINDOW_SIZES:
        center = slice(radius - size // 2, radius + size // 2 + 1)
        window = slice(None), center, center
        variances = rgb_patches[window].var((1, 2))
        window_scores.append(
            {
                **measure_co_occurrence(gray_patches[window]),
                "lbp_entropy": np.log2(1 / _compute_frequencies(patterns[window])).mean(1),
                "lbp_variance": patterns[window].var((1, 2)),
                "orb_points": corner_patches[window].sum((1, 2)),
                **{f"{channel}_var": values for channel, values in zip("rgb", variances.T, strict=True)},
                "rgb_variance": variances.mean(1),
                **_measure_spectrum(gray_patches[window]),
            }
        )
    return {name: np.mean([scores[name] for scores in window_scores], 0) for name in window_scores[0]}


def measure_co_occurrence(windows: UInt8[np.ndarray, "N S S"]) -> PointScores:
    """Measure the symmetric gray-level co-occurrence matrix (GLCM) of horizontal and vertical neighbors.

    Its sums are computed as means over pixel pairs, which avoids a 256 × 256 matrix per window.
    """
    levels = windows.astype(int)
    rows_and_columns = np.concatenate([levels, levels.swapaxes(1, 2)], 1)
    first = rows_and_columns[..., :-1].reshape(len(levels), -1)
    second = rows_and_columns[..., 1:].reshape(len(levels), -1)
    i, j = np.hstack([first, second]), np.hstack([second, first])
    contrast, variance = np.square(i - j).mean(1), i.var(1)
    return {
        "glcm_contrast": contrast,
        "glcm_correlation": 1 - contrast / np.maximum(2 * variance, 1e-12),
        "glcm_dissimilarity": np.abs(i - j).mean(1),
        "glcm_energy": np.sqrt(_compute_frequencies(256 * i + j).mean(1)),
        "glcm_homogeneity": (1 / (1 + np.abs(i - j))).mean(1),
    }


def measure_points(image: Frame, xy: Float[np.ndarray, "N 2"]) -> Scores:
    """Average the scores over the points `xy`."""
    return {name: float(values.mean()) for name, values in measure_each_point(image, xy).items()}


def measure_region(
    image: Frame, mask: Bool[np.ndarray, "H W"] | None = None, sample_count: int = 1024
) -> Scores:
    """Average over a seeded sample of pixels, whose windows lie inside `mask` if it is wide enough."""
    mask = np.ones(image.shape[:2], bool) if mask is None else mask
    require(bool(mask.any()), "The mask is blank: it must select at least one pixel.")
    interior = cv2.erode(mask.astype(np.uint8), np.ones((WINDOW_SIZES[-1] + 2,) * 2, np.uint8))
    candidates = np.flatnonzero(interior if interior.any() else mask)
    samples = np.random.default_rng(0).choice(candidates, min(sample_count, len(candidates)), replace=False)
    y, x = np.divmod(samples, mask.shape[1])
    return measure_points(image, np.stack([x, y], -1).astype(float))


def measure_video(video: Video) -> Scores:
    """Average the scores over up to `MAX_FRAMES` entire frames."""
    frames = _sample_frames(video, np.arange(len(video)))
    return average_measures([measure_region(frame, sample_count=512) for _, frame in frames])


def measure_tracks(ground_truth: LabeledTracks) -> Scores | None:
    """Average the scores around the visible points, or return None if there are none."""
    visible = ground_truth.visible & ground_truth.labelled & np.isfinite(ground_truth.xy).all(-1)
    frame_scores = []
    for frame_index, frame in _sample_frames(ground_truth.video, np.flatnonzero(visible.any(1))):
        xy = ground_truth.xy[frame_index, visible[frame_index]]
        frame_scores.append(measure_points(frame, xy[:: math.ceil(len(xy) / MAX_POINTS_PER_FRAME)]))
    return average_measures(frame_scores) if frame_scores else None


def average_measures(samples: Sequence[Scores]) -> Scores:
    require(bool(samples), "There is nothing visible to measure.")
    return {name: float(np.mean([scores[name] for scores in samples])) for name in samples[0]}


def compute_strength_map(image: Frame) -> Float[np.ndarray, "H W"]:
    """Return the RGB variance in the largest window, on a logarithmic scale that maps 0…2,000 to 0…1."""
    values, window = image.astype(np.float32), (WINDOW_SIZES[-1],) * 2
    variance = (cv2.blur(values * values, window) - cv2.blur(values, window) ** 2).mean(-1)
    return np.log1p(variance.clip(0)) / np.log1p(2000)


def compute_thresholds(objects: Sequence[Scores]) -> Float[np.ndarray, "2 5"]:
    """Return the two thresholds of each voting measure, which split `objects` in the ratio 3 : 4 : 3."""
    return np.quantile(_stack_voting_measures(objects), [0.3, 0.7], axis=0)


def classify_objects(objects: Sequence[Scores]) -> list[str]:
    """Return the class that most voting measures assign to each object, relative to the other objects.

    A score equal to a threshold votes for the lower class. A tied vote goes to the higher class.
    """
    votes = (_stack_voting_measures(objects) > compute_thresholds(objects)[:, None]).sum(0)
    return [CLASSES[max(range(3), key=lambda level: ((row == level).sum(), level))] for row in votes]


def _sample_frames(video: Video, frame_indices: Int[np.ndarray, " T"]) -> Iterator[tuple[int, Frame]]:
    """Yield up to `MAX_FRAMES` evenly spaced entries of `frame_indices`, each with its frame."""
    stride = max(math.ceil(len(frame_indices) / MAX_FRAMES), 1)
    for frame_index in frame_indices[::stride].tolist():
        yield frame_index, next(video.frames(frame_index))


def _stack_voting_measures(objects: Sequence[Scores]) -> Float[np.ndarray, "objects 5"]:
    return np.array([[scores[name] for name in VOTING_MEASURES] for scores in objects])


def _compute_frequencies(values: Int[np.ndarray, "N *window"]) -> Float[np.ndarray, "N _"]:
    """Return the relative frequency of each 16-bit value within its own window."""
    rows = values.reshape(len(values), -1)
    keys = rows + 2**16 * np.arange(len(rows))[:, None]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse].reshape(rows.shape) / rows.shape[1]


def _measure_spectrum(windows: UInt8[np.ndarray, "N S S"]) -> PointScores:
    """Return the high- and low-frequency energies, which sum to the mean square of the gray levels."""
    # Rounding makes uniform windows tie at zero, instead of being ranked by floating-point error.
    power = (np.abs(np.fft.fft2(windows, norm="forward")) ** 2).round(12)
    frequencies = np.fft.fftfreq(windows.shape[1])
    is_low = np.hypot(frequencies, frequencies[:, None]) < LOW_FREQUENCY
    return {"high_freq_energy": power[:, ~is_low].sum(1), "low_freq_energy": power[:, is_low].sum(1)}
