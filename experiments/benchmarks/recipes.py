"""Compile each paper config's gradient at full size, and print XLA's estimate of its memory per device.

Nothing is executed, and no data is read. On a CPU, the accelerator code path is compiled by the CPU backend.
"""

import argparse
import dataclasses
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from data_pipeline.training_data import open_source
from jaxtrack.training.batch import Clip
from jaxtrack.training.config import TrainConfig, read_config
from jaxtrack.training.step import compute_gradients, select_trainable_params

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
PAPER_CONFIGS = sorted(
    path
    for suffix in ("_kubric", "_pointodyssey", "_cvo", "altracker")
    for path in CONFIG_DIRECTORY.glob(f"*{suffix}.toml")
)


def estimate_gigabytes(config: TrainConfig) -> float:
    """Sum one micro-batch's inputs, weights, gradients and temporaries, and the optimizer state."""
    source, clip_count = open_source(config.data)[0], config.run.micro_batch or 1
    flags = jax.ShapeDtypeStruct((clip_count, source.frames, source.points), bool)
    batch = Clip(
        jax.ShapeDtypeStruct((clip_count, source.frames, *source.size, 3), np.uint8),
        jax.ShapeDtypeStruct((*flags.shape, 2), np.float32),
        flags,
        flags,
        jax.ShapeDtypeStruct((clip_count, source.points), np.int32),
        flags,
    )
    params = jax.eval_shape(config.model.init, jax.random.key(0))
    trainable_params = select_trainable_params(config.model, config.run, params)
    opt_state = jax.eval_shape(config.optimiser.build(config.run.steps, config.model).init, trainable_params)
    with patch("jax.default_backend", lambda: "gpu"):
        lowered = jax.jit(partial(compute_gradients, config.model, config.run)).lower(params, batch)
    analysis: Any = lowered.compile().memory_analysis()
    opt_state_bytes = sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(opt_state))
    return (
        analysis.temp_size_in_bytes
        + analysis.argument_size_in_bytes
        + analysis.output_size_in_bytes
        + opt_state_bytes
    ) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="*", default=PAPER_CONFIGS)
    for config, name in [(read_config(path), path.stem) for path in parser.parse_args().configs]:
        with_remat, without_remat = (
            estimate_gigabytes(
                dataclasses.replace(config, run=dataclasses.replace(config.run, rematerialise=flag))
            )
            for flag in (True, False)
        )
        print(
            f"{name}: {with_remat:.1f} GB with rematerialization, {without_remat:.1f} GB without", flush=True
        )


if __name__ == "__main__":
    main()
