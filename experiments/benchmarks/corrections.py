"""Measure how much extra keyframes improve tracks, and how well confidence predicts a small error."""

import argparse
from typing import Any

import numpy as np
from scipy.stats import rankdata

import jaxtrack
from data_pipeline.sources import DatasetOptions, open_dataset
from jaxtrack.evaluation.metrics import SCORING_SIZE, compute_tapvid_scores
from jaxtrack.evaluation.queries import build_query_array, select_first_queries
from jaxtrack.io.queries import Queries
from jaxtrack.labels import LabeledTracks
from jaxtrack.ops.coordinates import rescale

KEYFRAME_QUANTILES = (0.0, 1.0, 0.5)
"""The positions of the first, second and third keyframe among the frames on which a point is visible."""


def score_with_keyframes(tracker: jaxtrack.Tracker, labels: LabeledTracks) -> list[float]:
    """Return the AJ with one, two and three keyframes per point, on the frames that have no keyframe."""
    visible, size = labels.visible & labels.labelled, (labels.video.height, labels.video.width)
    keyframes = np.array(
        [np.quantile(np.flatnonzero(flags), KEYFRAME_QUANTILES, method="nearest") for flags in visible.T]
    ).T
    is_scored = labels.labelled & (np.arange(len(visible))[:, None] > keyframes[0])
    is_scored[keyframes, np.arange(visible.shape[1])] = False
    rows: dict[tuple[int, float], np.ndarray] = {}
    tracks, average_jaccards = None, []
    for query_frame in keyframes:
        rows |= {(point, row[0]): row for point, row in enumerate(build_query_array(labels, query_frame))}
        queries = Queries(np.stack(list(rows.values())), tuple(str(point) for point, _ in rows))
        tracks = tracker.track(labels.video, queries, previous=tracks)
        scores = compute_tapvid_scores(tracks.xy, tracks.visible, labels.xy, labels.visible, is_scored, size)
        average_jaccards.append(scores["AJ"])
    return average_jaccards


def compute_confidence_and_error(
    tracker: jaxtrack.Tracker, labels: LabeledTracks, query_frame: np.ndarray
) -> np.ndarray:
    """Return the confidence and the error at 256 × 256, [2, K], of the visible labels after each query."""
    tracks = tracker.with_options(backward=False).track(labels.video, build_query_array(labels, query_frame))
    is_scored = labels.visible & labels.labelled & (np.arange(len(labels.xy))[:, None] > query_frame)
    predicted, expected = (rescale(xy[is_scored], tracks.size, SCORING_SIZE) for xy in (tracks.xy, labels.xy))
    return np.stack([tracks.confidence[is_scored], np.linalg.norm(predicted - expected, axis=-1)])


def format_calibration(confidence: np.ndarray, is_correct: np.ndarray) -> str:
    bins = np.minimum(10 * confidence, 9).astype(int)
    calibration_error = np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct)
    auroc = (rankdata(confidence)[is_correct].mean() - (is_correct.sum() + 1) / 2) / (~is_correct).sum()
    bin_accuracies = [f"{is_correct[bins // 2 == index].mean():.2f}" for index in range(5)]
    return (
        f"confidence {confidence.mean():.3f}, accuracy {is_correct.mean():.3f}, ECE {calibration_error:.3f}, "
        f"AUROC {auroc:.3f}; accuracy in confidence bins of 0.2: {' '.join(bin_accuracies)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", help="labeled datasets, as for jaxtrack eval")
    parser.add_argument("--pins", action="store_true", help="measure keyframes instead of confidence")
    args, tracker = parser.parse_args(), jaxtrack.load()
    for name in args.clips:
        clips: Any = open_dataset(name, DatasetOptions()).videos()
        query_sets = list(map(select_first_queries, clips))
        if args.pins:
            scores = np.mean([score_with_keyframes(tracker, labels) for labels, _ in query_sets], 0)
            print(f"{name}: AJ with 1, 2 and 3 keyframes:", *scores.round(1), flush=True)
        else:
            results = [compute_confidence_and_error(tracker, *query_set) for query_set in query_sets]
            confidence, errors = np.concatenate(results, 1)
            print(f"{name}, under 4 px: {format_calibration(confidence, errors < 4)}", flush=True)


if __name__ == "__main__":
    main()
