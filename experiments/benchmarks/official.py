"""Compare a published model in jaxtrack with its official code, for speed and agreement on one checkpoint.

The time per frame is the difference between a longer and a shorter clip, which excludes start-up. Agreement
is measured on the longer clip, from its second frame on.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from reference_process import ReferenceProcess
from timing import read_frames

import jaxtrack
from jaxtrack.models import DenseModel, Model
from jaxtrack.weights.catalog import find_weights

PRECISIONS = ("float32", "bfloat16")


def choose_clip_lengths(model: Model) -> tuple[int, int]:
    """Return whole windows, which the official code does not pad. SPOT's memory fills in four frames."""
    if model.offline:
        return 8, 24
    if model.window == 1:
        return 4, 12
    return model.window, model.window * (3 if isinstance(model, DenseModel) else 2)


def predict(tracker: jaxtrack.Tracker, mode: str, clip: np.ndarray, queries: np.ndarray) -> np.ndarray:
    if mode == "flow":
        return np.stack([field.flow for field in tracker.flow(clip)])
    if mode == "array":
        return tracker.track(clip, queries).xy
    stream = tracker.stream(queries)
    return np.concatenate([result.xy for result in [*map(stream.push, clip), stream.close()]])


def time_tracker(
    tracker: jaxtrack.Tracker, mode: str, clip: np.ndarray, queries: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Compile, then return the same values as `ReferenceProcess.run`."""
    model, seconds = tracker.model, []
    for length in choose_clip_lengths(model) if model.offline else [model.window + model.hop]:
        predict(tracker, mode, clip[:length], queries)
    for length in choose_clip_lengths(model):
        start = time.perf_counter()
        result = predict(tracker, mode, clip[:length], queries)
        seconds.append(time.perf_counter() - start)
    return seconds, result


def compute_distances(first_xy: np.ndarray, second_xy: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first_xy - second_xy, axis=-1)[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint, or a published model's name")
    parser.add_argument("video", help="looped if it is too short")
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of the official repository")
    parser.add_argument(
        "--python", default=sys.executable, help="an interpreter with PyTorch, SciPy and einops"
    )
    parser.add_argument("--points", type=int, nargs="+", default=(64, 256, 1024))
    parser.add_argument("--size", type=int, nargs=2, default=(256, 256), help="a dense model's frame size")
    parser.add_argument("--agreement", action="store_true", help="skip timing, and query on all frames")
    args = parser.parse_args()

    weights = find_weights(args.model)
    model = jaxtrack.load(weights).model
    is_dense, (short, long) = isinstance(model, DenseModel), choose_clip_lengths(model)
    clip = read_frames(args.video, long, tuple(args.size) if is_dense else None)
    trackers = [
        jaxtrack.load(weights, size=tuple(args.size) if is_dense else None, precision=precision)
        for precision in PRECISIONS
    ]
    reference, rng = ReferenceProcess(args.python, args.checkout, model, weights), np.random.default_rng(0)
    print(f"{weights.name}: {model.precision} by default")

    if is_dense:
        modes = ["flow"]
    elif model.offline:
        modes = ["array"]
    else:
        modes = ["array", "stream"]
    for point_count in [0] if is_dense else args.points:
        frame_limit = long if args.agreement else 0
        queries = rng.uniform(0, (frame_limit, clip.shape[2] - 1, clip.shape[1] - 1), (point_count, 3))
        queries = np.column_stack([np.floor(queries[:, 0]), queries[:, 1:]]).astype(np.float32)
        if args.agreement:
            actual = predict(trackers[0], "flow" if is_dense else "array", clip, queries)
            distances = compute_distances(actual, reference.run(clip, queries, [long])[1])
            print(
                f"{point_count} points: {np.mean(distances < 0.02):.2%} within 0.02 px, "
                f"all within {distances.max():.1e}"
            )
            continue
        for mode in modes:
            runs = [reference.run(clip, queries, (short, long), precision, mode) for precision in PRECISIONS]
            runs += [time_tracker(tracker, mode, clip, queries) for tracker in trackers]
            ms = [1e3 * (seconds[1] - seconds[0]) / (long - short) for seconds, _ in runs]
            expected, expected_bfloat16, actual, actual_bfloat16 = (result for _, result in runs)
            print(
                f"{mode} {point_count or ''}: ms per frame by precision: official {ms[0]:.0f}, {ms[1]:.0f}; "
                f"jaxtrack {ms[2]:.0f} ({ms[0] / ms[2]:.1f}×), {ms[3]:.0f} ({ms[0] / ms[3]:.1f}×). "
                f"Distance in float32: at most {compute_distances(actual, expected).max():.1e} px. "
                f"Mean change in bfloat16: "
                f"official {compute_distances(expected, expected_bfloat16).mean():.4f} px, "
                f"jaxtrack {compute_distances(actual, actual_bfloat16).mean():.4f} px.",
                flush=True,
            )


if __name__ == "__main__":
    main()
