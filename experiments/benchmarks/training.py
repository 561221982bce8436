"""Compare a CoTracker2 training step with the official model's forward and backward pass on the same clip.

jaxtrack's step uses no rematerialization, and includes the AdamW update. Each time is the minimum of the
repeats.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from reference_process import ReferenceProcess
from timing import sample_queries
from training_step import time_training_step

from data_pipeline.slide import slide
from jaxtrack.models import CoTracker2
from jaxtrack.training.config import TrainConfig
from jaxtrack.training.optimizer import OptimizerConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of the official repository")
    parser.add_argument("--python", default=sys.executable, help="an interpreter with PyTorch")
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--size", type=int, nargs=2, default=(256, 320))
    parser.add_argument("--points", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    model, size = CoTracker2(iterations=4), tuple(args.size)
    clip, queries = slide(args.frames, *size), sample_queries(args.points, size)
    reference = ReferenceProcess(args.python, args.checkout, model, None)
    for precision in ("float32", "bfloat16"):
        reference_seconds = min(
            reference.run(clip, queries, [args.frames] * (1 + args.repeats), precision, "train")[0]
        )
        config = TrainConfig(
            model=replace(model, precision=precision), optimiser=OptimizerConfig(method="adamw")
        )
        seconds = time_training_step(config, clip, queries, args.repeats)
        speedup = reference_seconds / seconds
        print(
            f"{precision}: official {reference_seconds:.2f} s, jaxtrack {seconds:.2f} s ({speedup:.2f}×)",
            flush=True,
        )


if __name__ == "__main__":
    main()
