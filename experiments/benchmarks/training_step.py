"""Timing one training step."""

import jax
import numpy as np
from timing import time_call

from jaxtrack.training.batch import Clip
from jaxtrack.training.config import TrainConfig
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.step import TrainState, build_train_step, replicate_state


def time_training_step(config: TrainConfig, frames: np.ndarray, queries: np.ndarray, repeats: int) -> float:
    """Return the seconds of one step with one clip per device, whose points are labeled as static."""
    all_true = np.ones((len(frames), len(queries)), bool)
    clip = Clip(
        frames, queries[None, :, 1:].repeat(len(frames), 0), all_true, all_true, np.zeros(len(queries), int)
    )
    batch = jax.tree.map(lambda array: np.stack([array] * jax.local_device_count()), clip)
    optimizer, params = config.optimiser.build(1000, config.model), initialize_params(config)
    state = replicate_state(TrainState(params, optimizer.init(params)))
    step = build_train_step(config.model, optimizer)
    return time_call(lambda: jax.block_until_ready(step(state, batch)), 1 + repeats)
