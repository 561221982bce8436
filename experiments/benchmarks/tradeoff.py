"""Plot accuracy against speed for the default model at several sizes, and for OpenCV's trackers."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from timing import read_frames, sample_queries, time_call

import jaxtrack
from data_pipeline.sources import DatasetOptions, open_dataset
from jaxtrack.evaluation.baselines import BASELINES, BaselinePredictor
from jaxtrack.evaluation.predictors import TrackerPredictor
from jaxtrack.io.video import open_video

SIZES = ((144, 192), (192, 256), (288, 384), (384, 512), (480, 640))
FRAME_SIZE, POINT_COUNT, FRAME_COUNT = (384, 512), 256, 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", help="the labeled dataset to measure accuracy on")
    parser.add_argument("video", help="the video to measure speed on")
    parser.add_argument("--peer", type=float, help="the official CoTracker3's ms per frame, from speed.py")
    parser.add_argument("--plot", type=Path, default=Path("tradeoff.png"))
    args = parser.parse_args()

    clips = list(open_dataset(args.clips, DatasetOptions()).videos())
    video = open_video(read_frames(args.video, FRAME_COUNT, FRAME_SIZE))
    queries = sample_queries(POINT_COUNT, FRAME_SIZE)
    predictors: dict[str, Any] = {
        "{}x{}".format(*size): TrackerPredictor(jaxtrack.load(size=size)) for size in SIZES
    }
    predictors |= {name: BaselinePredictor(step) for name, step in BASELINES.items()}
    results = {}
    for name, predictor in predictors.items():
        score = jaxtrack.evaluate(predictor, clips, "first").means["AJ"]
        seconds = time_call(partial(predictor.predict_tracks, name, video, queries, False), 2)
        milliseconds = 1e3 * seconds / FRAME_COUNT
        results[name] = milliseconds, score
        print(f"{name}: AJ {score:.1f} at {milliseconds:.1f} ms per frame", flush=True)
    plot_results(args.plot, results, args.peer)


def plot_results(path: Path, results: dict[str, tuple[float, float]], reference_ms: float | None) -> None:
    """Plot `results`, which maps each tracker's name to its ms per frame and its AJ."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "ms per frame", "ylabel": "AJ", "xscale": "log"})
    axes.plot(
        *zip(*(results[name] for name in results if name not in BASELINES), strict=True),
        "o-",
        label="compact, by --size",
    )
    axes.plot(*zip(*(results[name] for name in BASELINES), strict=True), "s", label="OpenCV, chained")
    for name, point in results.items():
        offset = (6, -3) if name in BASELINES or point == max(results.values()) else (-42, 2)
        axes.annotate(name, point, offset, textcoords="offset points", fontsize=8)
    if reference_ms:
        axes.axvline(
            reference_ms, color="gray", linestyle=":", label="official CoTracker3 online: AJ unmeasured"
        )
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)


if __name__ == "__main__":
    main()
