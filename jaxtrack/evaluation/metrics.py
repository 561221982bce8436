"""The metrics of one video, as each benchmark's official script defines them. Fractions are in percent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxtrack.config import require
from jaxtrack.ops.coordinates import Align, Size, get_scale_and_offset

THRESHOLDS = np.array([1, 2, 4, 8, 16])
SCORING_SIZE = (256, 256)
"""Track errors are measured in pixels at this frame size."""

Scores = dict[str, float]
Row = dict[str, Any]
"""A video's "name" and its scores. A video without queries has only a name."""
Counts = np.ndarray | np.integer | int


def compute_tapvid_scores(
    xy: Float[np.ndarray, "T N 2"],
    visible: Bool[np.ndarray, "T N"],
    true_xy: Float[np.ndarray, "T N 2"],
    true_visible: Bool[np.ndarray, "T N"],
    is_scored: Bool[np.ndarray, "T N"],
    size: Size,
) -> Scores:
    """Compute Average Jaccard, position and occlusion accuracy (Doersch et al. 2022) where `is_scored`."""
    errors = _compute_errors(xy, true_xy, size, "edges")[is_scored]
    visible, true_visible = visible[is_scored], true_visible[is_scored]
    is_correct = true_visible & (errors < THRESHOLDS[:, None])
    true_positives, false_positives = (visible & is_correct).sum(1), (visible & ~is_correct).sum(1)
    return {
        "AJ": _compute_percentage(true_positives, true_visible.sum() + false_positives),
        "delta_avg": _compute_percentage(is_correct.sum(1), true_visible.sum()),
        "OA": _compute_percentage((visible == true_visible).sum(), len(true_visible)),
    }


def compute_pointodyssey_scores(
    xy: Float[np.ndarray, "T N 2"],
    true_xy: Float[np.ndarray, "T N 2"],
    has_label: Bool[np.ndarray, "T N"],
    size: Size,
) -> Scores:
    """Compute PIPs++'s metrics for queries on frame 0, including hidden points. Papers cite `survival_50`."""
    errors = _compute_errors(xy, true_xy, size, "edges")
    medians = [
        np.median(track_errors[mask]) if mask.any() else np.nan
        for track_errors, mask in zip(errors.T, has_label.T, strict=True)
    ]
    errors_after_query = errors[1:]
    return {
        "delta_avg": _compute_accuracy(errors_after_query[has_label[1:]]),
        "MTE": float(np.mean(medians)),
        "survival_16": _compute_survival(has_label & (errors > 16)),
        "survival_50": _compute_survival(has_label & (errors > 50)),
    }


def compute_occlusion_scores(
    xy: Float[np.ndarray, "T N 2"],
    true_xy: Float[np.ndarray, "T N 2"],
    true_visible: Bool[np.ndarray, "T N"],
    size: Size,
) -> Scores:
    """Compute CoTracker's metrics for Dynamic Replica and PointOdyssey, after each point is first visible."""
    errors = _compute_errors(xy, true_xy, size, "corners")
    is_scored = np.arange(len(xy))[:, None] > true_visible.argmax(0)
    return {
        "delta_all": _compute_accuracy(errors[is_scored]),
        "delta_vis": _compute_accuracy(errors[is_scored & true_visible]),
        "delta_occ": _compute_accuracy(errors[is_scored & ~true_visible]),
        "survival": _compute_survival(true_visible & (errors > 50)),
    }


def compute_flow_scores(
    flow: Float[np.ndarray, "H W 2"],
    visible: Bool[np.ndarray, "H W"],
    true_flow: Float[np.ndarray, "H W 2"],
    true_visible: Bool[np.ndarray, "H W"],
) -> Scores:
    """Compute CVO's metrics: end-point errors in pixels, occlusion accuracy, and the hidden regions' IoU."""
    errors = np.linalg.norm(flow - true_flow, axis=-1)
    region_errors = {"EPE_all": errors, "EPE_vis": errors[true_visible], "EPE_occ": errors[~true_visible]}
    return {
        **{key: float(values.mean()) if values.size else np.nan for key, values in region_errors.items()},
        "OA": _compute_percentage((visible == true_visible).sum(), visible.size),
        "IoU": _compute_percentage((~visible & ~true_visible).sum(), (~visible | ~true_visible).sum()),
    }


def has_scores(row: Row) -> bool:
    return len(row) > 1


def average_scores(rows: Sequence[Row]) -> Scores:
    """Average each score over the videos in which it is present and not NaN."""
    keys = dict.fromkeys(key for row in rows for key in row if key != "name")
    require(bool(keys), "No video has a track that this protocol can query.")
    columns = {key: [row[key] for row in rows if not math.isnan(row.get(key, math.nan))] for key in keys}
    return {key: float(np.mean(values)) if values else math.nan for key, values in columns.items()}


def _compute_errors(
    xy: Float[np.ndarray, "T N 2"], true_xy: Float[np.ndarray, "T N 2"], size: Size, align: Align
) -> Float[np.ndarray, "T N"]:
    """Return the Euclidean errors after resizing from `size` to `SCORING_SIZE`."""
    scale_xy = [get_scale_and_offset(size[axis], SCORING_SIZE[axis], align)[0] for axis in (1, 0)]
    with np.errstate(invalid="ignore"):
        return np.linalg.norm((xy.astype(float) - true_xy) * scale_xy, axis=-1)


def _compute_percentage(count: Counts, total: Counts) -> float:
    """Return the mean of `count / total` in percent, or NaN if `total` is 0."""
    with np.errstate(invalid="ignore"):
        return 100 * float(np.mean(np.divide(count, total)))


def _compute_accuracy(errors: Float[np.ndarray, " K"]) -> float:
    """Return the mean percentage below each threshold: 0 if `errors` is empty, as in the official scripts."""
    return _compute_percentage((errors < THRESHOLDS[:, None]).sum(1), max(len(errors), 1))


def _compute_survival(has_failed: Bool[np.ndarray, "T N"]) -> float:
    """Return the percentage of entries that precede their track's first failure."""
    return _compute_percentage((has_failed.cumsum(0) == 0).sum(), has_failed.size)
