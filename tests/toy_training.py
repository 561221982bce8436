"""A training run that takes about a second, and whose single parameter has a known optimum."""

import itertools

import jax
import numpy as np
import safetensors.numpy
from support import ROOT, ShiftModel, make_shift_clip

from data_pipeline.slide import slide
from jaxtrack.training.batch import Clip
from jaxtrack.training.config import RunConfig, TrainConfig
from jaxtrack.training.optimizer import OptimizerConfig

SMOKE_CONFIG = ROOT / "experiments/configs/smoke.toml"
TOY_CONFIG = TrainConfig(
    run=RunConfig(steps=40, batch_size=4, checkpoint_every=10),
    model=ShiftModel(),
    optimiser=OptimizerConfig(learning_rate=0.05),
)


def generate_toy_batches(seed, first_step, indices):
    """Yield batches whose points move 0.45 to 0.55 times as far as an untrained `ShiftModel` predicts."""

    def make_clip(step, index):
        frames, shifts = make_shift_clip(5, [seed, step, index])
        xy = np.float32((shifts - shifts[0])[:, None] * (0.45 + index / 30))
        all_true = np.ones((5, 1), bool)
        return Clip(frames, xy, all_true, all_true, np.zeros(1, int))

    for step in itertools.count(first_step):
        yield jax.tree.map(lambda *arrays: np.stack(arrays), *(make_clip(step, index) for index in indices))


def read_tensors(run_directory):
    return safetensors.numpy.load_file(run_directory / "weights.safetensors")


def generate_slide_batches(seed, first_step, indices):
    """Repeat a batch of two clips, in which one texture slides in opposite directions."""
    frames, xy = slide(5, 32, 32), np.random.default_rng(0).uniform(9, 22, (12, 2)).astype(np.float32)
    offsets = np.arange(5, dtype=np.float32)[:, None, None] * np.float32([2, 1])
    all_true = np.ones((2, 5, 12), bool)
    frames, xy = np.stack([frames, frames[::-1]]), np.stack([xy + offsets, xy - offsets])
    return itertools.repeat(Clip(frames, xy, all_true, all_true, np.zeros((2, 12), np.int32)))
