"""Time tracking with and without language conditioning, on random weights."""

import argparse
from functools import partial
from typing import Any

import numpy as np
from timing import generate_random_params, time_call

from data_pipeline.slide import slide
from jaxtrack import Tracker, grid_queries
from jaxtrack.layers.language import LanguageConfig
from jaxtrack.models import MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="altracker")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    clip, queries, trackers = slide(args.frames, 384, 512), grid_queries(16, 384, 512), []
    model_class: Any = MODELS[args.model]
    for language in (None, LanguageConfig()):
        model = model_class(language=language)
        trackers.append(Tracker(model, generate_random_params(model)))
        trackers[-1].track(clip[:12], queries)
    durations = [
        [time_call(partial(tracker.track, clip, queries)) for tracker in trackers]
        for _ in range(args.repeats)
    ]
    baseline, conditioned = np.min(durations, 0)
    ratio = conditioned / baseline
    print(f"{args.frames} frames: {baseline:.2f} s without, {conditioned:.2f} s with ({ratio:.2f}×)")


if __name__ == "__main__":
    main()
