"""Replace the packaged weights with a run's, in float16: `export_default_weights.py runs/compact`."""

import argparse
from typing import Any

import numpy as np
import optax

import jaxtrack
from jaxtrack.weights.catalog import find_weights
from jaxtrack.weights.native import save_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--start", help="the run's initial weights, to interpolate with")
    parser.add_argument("--share", type=float, default=0.5, help="the run's weight in that interpolation")
    args = parser.parse_args()
    tracker = jaxtrack.load(args.run)
    params: Any = tracker.params
    if args.start:
        params = optax.incremental_update(params, jaxtrack.load(args.start).params, args.share)
    save_weights(find_weights(tracker.model.name), tracker.model, params, np.float16)


if __name__ == "__main__":
    main()
