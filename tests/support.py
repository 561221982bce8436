"""Tiny configs, seeded weights, and toy models whose exact outputs are known."""

import hashlib
import json
import pickle
import subprocess
import sys
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import ClassVar
from unittest.mock import patch
from zipfile import ZipFile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxtrack.cli import main
from jaxtrack.layers.language import ClipConfig, LanguageConfig
from jaxtrack.models import (
    AllTracker,
    ALTracker,
    Compact,
    CoTracker2,
    CoTracker3,
    DenseModel,
    Estimates,
    Fields,
    Model,
    Spot,
)
from jaxtrack.weights.official import get_checkpoint_layout

ROOT = Path(__file__).parents[1]
TINY_COMPACT = Compact(
    size=(32, 48),
    channels=(8, 8, 8),
    clip_width=4,
    clip_blocks=(1, 1),
    hidden=16,
    radius=1,
    scene_motion=True,
)
TINY_LANGUAGE = LanguageConfig(
    learned_tokens=2,
    mapped_tokens=2,
    self_layers=1,
    cross_layers=1,
    width=8,
    clip=ClipConfig(
        side=32, image_width=2, image_blocks=(1, 1, 1, 1), text_width=8, text_layers=1, embedding=8
    ),
)
_TINY_COTRACKER_FIELDS = {
    "size": (32, 48),
    "window_frames": 4,
    "layers": 1,
    "iterations": 2,
    "proxies": 4,
    "width": 16,
    "heads": 2,
    "encoder_widths": (8, 8, 8, 8),
    "channels": 8,
}
TINY_MODELS = {
    "cotracker2": CoTracker2(**_TINY_COTRACKER_FIELDS),
    "cotracker3": CoTracker3(**_TINY_COTRACKER_FIELDS),
    "offline": CoTracker3(**_TINY_COTRACKER_FIELDS, offline=True),
    "spot": Spot(size=(32, 48), iterations=2, output_iteration=2, encoder_widths=(8, 8, 8), hidden=8),
    "alltracker": AllTracker(
        size=(48, 48),
        window_frames=4,
        iterations=2,
        backbone="residual",
        encoder_widths=(8, 8, 8, 8),
        hidden=16,
        layers=1,
    ),
}
TINY_ALTRACKER = ALTracker(
    **vars(TINY_MODELS["cotracker2"]) | {"language": TINY_LANGUAGE, "absolute_positions": False}
)


def make_random_params(model, seed=0):
    """Return seeded weights without compiling anything. Unlike those of `init`, none is zero."""
    rng = np.random.default_rng(seed)

    def sample_param(path, weight):
        std = np.prod(weight.shape[:-1]) ** -0.5 if weight.ndim > 1 else 0.05
        mean = 1.0 if path[-1].key == "scale" else 0.0
        return np.asarray(rng.normal(mean, std, weight.shape), np.float32)

    return jax.tree.map_with_path(sample_param, jax.eval_shape(model.init, jax.random.key(0)))


def make_stable_params(model):
    """Return random weights on which a rounding error stays small."""
    params = make_random_params(model)
    if isinstance(model, CoTracker2):
        # At full weight, the high frequencies of the motion embedding amplify rounding to whole pixels.
        params["refiner"]["embed"]["kernel"][2:130] *= 1e-3
    return params


def hash_json(value):
    """Return 16 hexadecimal digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_pth(path, tensors, wrap=lambda state: state):
    """Write `wrap(tensors)` in the format of `torch.save`, as float32, and return `path`."""
    storages = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, array):
            if not isinstance(array, np.ndarray):
                return NotImplemented
            storages.append(np.ascontiguousarray(array, "<f4"))
            strides = tuple(step // 4 for step in storages[-1].strides)
            storage = ("storage", torch.FloatStorage, str(len(storages) - 1), "cpu", array.size)
            return utils._rebuild_tensor_v2, (storage, 0, array.shape, strides, False, OrderedDict())

        def persistent_id(self, value):
            return value if isinstance(value, tuple) and value[:1] == ("storage",) else None

    torch, utils = ModuleType("torch"), ModuleType("torch._utils")
    for module, name in ((torch, "FloatStorage"), (utils, "_rebuild_tensor_v2")):
        setattr(module, name, type(name, (), {"__module__": module.__name__}))
    with ZipFile(path, "w") as archive, patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        with archive.open("archive/data.pkl", "w") as file:
            Pickler(file, 2).dump(wrap(OrderedDict(tensors)))
        for key, array in enumerate(storages):
            archive.writestr(f"archive/data/{key}", array.tobytes())
    return path


def make_checkpoint_tensors(model, params):
    """Return `params` with the tensor names and layouts of the official checkpoint."""
    flat = flatten_dict(params, sep="/")
    return {
        name: flat[param_name].transpose(axes).reshape(shape)
        for param_name, (name, shape, axes) in get_checkpoint_layout(model).items()
    }


def run_command(command):
    """Run `jaxtrack` with the arguments in `command`, in this process, and return its exit status."""
    with pytest.raises(SystemExit) as exit_info:
        main(command.split())
    return exit_info.value.code


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


@dataclass(frozen=True, kw_only=True)
class ShiftModel(Model):
    """Decodes a shift from each frame's color, and moves points by its change since their query.

    Its confidence logit is a tenth of the frame's index in the window, which shows which window was kept.
    """

    name: ClassVar[str] = "shift"
    size: tuple[int, int] = (8, 8)
    span: int = 4
    stride: int = 2

    window = property(lambda self: self.span)
    hop = property(lambda self: self.stride)

    def init(self, key):
        return {"gain": jnp.ones(())}

    def encode(self, params, frames, context=None):
        return params["gain"] * frames[:, 0, 0, :2].astype(jnp.float32)

    def start(self, params, features, slots):
        return {"filled": jnp.zeros(slots, bool), "origin": jnp.zeros((slots, 2))}

    def step(self, params, state, features, queries):
        is_new = queries.used & ~state["filled"] & (queries.frame >= 0) & (queries.frame < self.window)
        origin = queries.xy - features[queries.frame.clip(0, self.window - 1)]
        state = {
            "filled": state["filled"] | is_new,
            "origin": jnp.where(is_new[:, None], origin, state["origin"]),
        }
        frame_logits = jnp.broadcast_to(jnp.arange(self.window)[:, None] / 10, (self.window, len(origin)))
        return state, Estimates(
            state["origin"] + features[:, None], jnp.ones_like(frame_logits), frame_logits
        )


class KeepFirstShiftModel(ShiftModel):
    keep = "first"


class IndependentShiftModel(ShiftModel):
    independent = True


@dataclass(frozen=True, kw_only=True)
class DenseShiftModel(DenseModel, ShiftModel):
    """Moves every pixel by the change in shift since the reference, times one plus a tenth of its x."""

    size: tuple[int, int] = (8, 8)

    def start(self, params, features, slots):
        return features[0]

    def advance(self, params, state, features):
        flow = (features - state)[:, None, None] * (1 + jnp.arange(8.0) / 10)[:, None] * jnp.ones((8, 1, 1))
        field = jnp.concatenate([flow, jnp.ones_like(flow)], -1)
        return state, Fields(field, field[None])


@dataclass(frozen=True, kw_only=True)
class SlotCountModel(ShiftModel):
    """Predicts (the number of used slots, the sum of their query frames) as the position of every point."""

    def step(self, params, state, features, queries):
        frame_sum = jnp.where(queries.used, queries.frame, 0).sum()
        counts = jnp.stack([queries.used.sum(), frame_sum]).astype(float)
        logits = jnp.ones((self.window, len(queries.xy)))
        return state, Estimates(counts * logits[..., None], logits, logits)


def make_shift_clip(frame_count, seed=0):
    """Return a clip for `ShiftModel`, and each frame's shift."""
    shifts = np.random.default_rng(seed).integers(0, 256, (frame_count, 3), np.uint8)
    return np.tile(shifts[:, None, None], (1, 8, 8, 1)), shifts[:, :2].astype(float)
