"""Each model's tensor names, and its tracks on seeded weights, against committed results.

The files in `expected_outputs` hold jaxtrack's own results, so these tests detect a change but do not
establish that a model is correct. After an intended change, or to add a model to `MODELS`, run

    pytest tests/models/test_regression.py --update-outputs
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose
from support import TINY_ALTRACKER, TINY_COMPACT, TINY_LANGUAGE, TINY_MODELS, hash_json, make_stable_params

from jaxtrack import Tracker
from jaxtrack.models import CoTracker2

MODELS = {
    **TINY_MODELS,
    "altracker": TINY_ALTRACKER,
    "compact": TINY_COMPACT,
    "compact_neighbors": replace(TINY_COMPACT, neighbor_attention=True),
}
SLOW_MODELS = {
    "compact_language": replace(TINY_COMPACT, language=TINY_LANGUAGE),
    "alltracker_convnext": replace(TINY_MODELS["alltracker"], backbone="convnext", convnext_width=4),
}
# The clip and the queries have the shapes of those in test_published.py, so compiled programs are shared.
QUERIES = np.array([[0, 10, 12], [5, 30.5, 20], [0, 44, 29], [3, 3, 26]], np.float32)
FRAME_COUNT, FRAME_SIZE = 9, (40, 56)


def make_clip(height, width):
    """Return a translating pattern, in integer arithmetic so that it is the same on every platform."""
    frame, y, x = np.mgrid[:FRAME_COUNT, :height, :width]
    x, y = x + 2 * frame, y + frame
    return (np.stack([x * y // 3, x * x // 5 + 7 * y, y * y // 2 + 11 * x], -1) % 256).astype(np.uint8)


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODELS)]
)
def test_tensor_names_and_tracks_are_unchanged(name, request):
    model = (MODELS | SLOW_MODELS)[name]
    params = make_stable_params(model)
    # "smooth" resampling rounds to 8 bits in an external library, so those models get frames of their size.
    clip = make_clip(*(model.size if model.resampling == "smooth" else FRAME_SIZE))
    tracks = Tracker(model, params).track(clip, QUERIES)
    shapes = {key: value.shape for key, value in flatten_dict(params, sep="/").items()}
    actual = {
        "tensor_shapes_hash": hash_json(shapes),
        "xy": tracks.xy.astype(float).round(4).tolist(),
        "confidence": tracks.confidence.astype(float).round(5).tolist(),
        "visible": tracks.visible.astype(int).tolist(),
    }
    path = Path(__file__).with_name("expected_outputs") / f"{name}.json"
    if request.config.getoption("--update-outputs"):
        path.write_text(json.dumps(actual, separators=(",", ":")) + "\n")
    expected = json.loads(path.read_text())
    assert actual["tensor_shapes_hash"] == expected["tensor_shapes_hash"], "Saved weights would not load."
    # Perturbing the weights by float32 rounding moves CoTracker2's tracks by 2e-3 px, and compact's by 1e-4.
    assert_allclose(actual["xy"], expected["xy"], atol=2e-2 if isinstance(model, CoTracker2) else 2e-3)
    assert_allclose(actual["confidence"], expected["confidence"], atol=2e-4)
    assert actual["visible"] == expected["visible"]
