"""Measure the peak memory and time of tracking very many points jointly over one window."""

import argparse
import resource
import time

import numpy as np
from memory import get_peak_bytes

import jaxtrack
from data_pipeline.slide import slide


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--points", type=int, default=70_000)
    parser.add_argument("--iterations", type=int, default=6, help="does not affect peak memory")
    args = parser.parse_args()

    tracker = jaxtrack.load(args.model, iterations=args.iterations)
    queries = np.random.default_rng(0).uniform(0, (0, 511, 383), (args.points, 3))
    start_time = time.perf_counter()
    tracks = tracker.track(slide(tracker.model.window, 384, 512), queries)
    peak = get_peak_bytes(resource.getrusage(resource.RUSAGE_SELF)) / 1e9
    is_finite = np.isfinite(tracks.xy).all()
    seconds = time.perf_counter() - start_time
    print(f"{list(tracks.xy.shape)}, finite: {is_finite}; {seconds:.0f} s; {peak:.1f} GB")


if __name__ == "__main__":
    main()
