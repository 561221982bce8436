"""The official code's outputs on seeded weights. They aren't distributed with jaxtrack."""

import functools
import json
import runpy

import jax
import numpy as np
import pytest
from support import ROOT, write_pth

from jaxtrack.inference.scan import track_clip
from jaxtrack.models import Slots
from jaxtrack.ops.embeddings import make_position_table, make_sincos_table

REFERENCE_DIRECTORY = ROOT.parent / "shared" / "reference"
needs_reference = pytest.mark.skipif(
    not REFERENCE_DIRECTORY.is_dir(), reason=f"the official outputs are not in {REFERENCE_DIRECTORY}"
)


@functools.cache
def load_reference(name):
    with np.load(REFERENCE_DIRECTORY / f"{name}.npz") as arrays:
        return dict(arrays)


def write_seeded_checkpoint(directory, name, window_frames=None):
    """Write seeded weights with the tensor names and shapes of the official model `name`."""
    manifest = REFERENCE_DIRECTORY / f"{name}.manifest.json"
    tensors = runpy.run_path(REFERENCE_DIRECTORY / "weights.py")["seeded_state_dict"](manifest)
    shapes = {key: entry["shape"] for key, entry in json.loads(manifest.read_text()).items()}
    if "time_emb" in shapes:
        tensors["time_emb"] = make_sincos_table(
            window_frames or shapes["time_emb"][1], shapes["time_emb"][2]
        )[None]
    if "pos_emb" in shapes:
        tensors["pos_emb"] = np.asarray(make_position_table(96, 128, 456)).transpose(2, 0, 1)[None]
    return write_pth(directory / f"{name}.pth", tensors)


def assert_close(actual, official, tolerance, relative_tolerance=0):
    assert np.shape(actual) == official.shape
    np.testing.assert_allclose(actual, official, atol=tolerance, rtol=relative_tolerance)


def make_slots(queries):
    return Slots(queries[:, 1:], queries[:, 0].astype(np.int32), np.ones(len(queries), bool))


def run_model(model, params, frames, queries):
    """Run the model alone, without resizing or support points."""
    return jax.jit(track_clip, static_argnums=0)(model, params, frames, make_slots(queries))


def jit_advance(model):
    """Return `model.advance`, compiled without the iterates: it gives the next state and the final field."""

    def advance(params, state, features):
        state, fields = model.advance(params, state, features)
        return state, fields.final

    return jax.jit(advance)


def capture_intermediates(module, params, *inputs, **options):
    """Return the output of `module`, and the outputs of every call of every layer in it."""

    def apply_module(params, *inputs):
        return module.apply({"params": params}, *inputs, capture_intermediates=True, **options)

    output, variables = jax.jit(apply_module)(params, *inputs)
    return output, variables["intermediates"]
