import json
import math
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from official_outputs import REFERENCE_DIRECTORY, needs_reference
from support import TINY_MODELS, hash_json, make_checkpoint_tensors, make_random_params, write_pth

import jaxtrack
from jaxtrack import InputError
from jaxtrack.models import AllTracker, CoTracker2, CoTracker3, Spot
from jaxtrack.weights.official import detect_model, get_checkpoint_layout, read_params

SPOT = TINY_MODELS["spot"]
# The round trip below writes and reads through one table, so it cannot detect a wrong name. These hashes can.
# The first is of the names and shapes in the official model's state dict. The second is of which tensor
# here maps to which there, and was recorded while tests/reference passed: it detects two swapped names.
CHECKPOINTS = {
    "cotracker2": (CoTracker2(wrong_axis_mask=True), "3437cc0f24efacdc", "05ad9eb9142a9b45"),
    "cotracker3_online": (CoTracker3(), "b7cc587624859b61", "e221da6741cbe59f"),
    "cotracker3_offline": (
        CoTracker3(window_frames=60, offline=True),
        "79d9fdd5e0ed7e1c",
        "e221da6741cbe59f",
    ),
    "spot": (Spot(), "a12d86059cf880af", "7a873b773f058621"),
    "alltracker": (AllTracker(), "c2e4f18f43bf2396", "a9f6f9571e098d68"),
    "alltracker_tiny": (AllTracker(backbone="residual"), "15d89d582a6bf4c4", "5cba4120d5509b24"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_tensor_names_and_shapes_match_the_official_checkpoint(name):
    model, shapes_hash, mapping_hash = CHECKPOINTS[name]
    layout = get_checkpoint_layout(model)
    assert hash_json({tensor.name: tensor.shape for tensor in layout.values()}) == shapes_hash
    assert hash_json({key: (tensor.name, tensor.axes) for key, tensor in layout.items()}) == mapping_hash


@needs_reference
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_the_committed_hash_is_that_of_the_official_state_dict(name):
    manifest = json.loads((REFERENCE_DIRECTORY / f"{name}.manifest.json").read_text())
    _, shapes_hash, _ = CHECKPOINTS[name]
    assert hash_json({key: entry["shape"] for key, entry in manifest.items()}) == shapes_hash


@pytest.mark.parametrize(
    ("model", "published_count"),
    [
        (CoTracker2(wrong_axis_mask=True), 45_458_787),
        (CoTracker2(window_frames=16, wrong_axis_mask=True), 45_458_787),
        (CoTracker3(), 25_385_700),
        (CoTracker3(window_frames=60, offline=True), 25_385_700),
        (Spot(), 8_736_222),
        (AllTracker(), 16_476_962),
        (AllTracker(backbone="residual"), 6_294_050),
    ],
)
def test_each_model_has_the_published_parameter_count_and_is_detected(model, published_count, tmp_path):
    shapes = {name: shape for name, shape, _ in get_checkpoint_layout(model).values()}
    assert sum(math.prod(shape) for name, shape in shapes.items() if "_emb" not in name) == published_count
    tensors = {name: np.zeros(shape if name == "time_emb" else 1) for name, shape in shapes.items()}
    assert detect_model(write_pth(tmp_path / "any name", tensors)) == model


@pytest.mark.parametrize("model", TINY_MODELS.values(), ids=TINY_MODELS)
def test_weights_round_trip_through_a_wrapped_checkpoint(model, tmp_path):
    params = make_random_params(model)
    tensors = {f"module.{name}": value for name, value in make_checkpoint_tensors(model, params).items()}
    path = write_pth(tmp_path / "a.pth", tensors, lambda state: {"model": state, "total_steps": 3})
    jax.tree.map(assert_array_equal, read_params(path, model), params)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, r"lacks the tensor fuser\.weight"),
        (np.zeros((32, 16, 3, 3)), r"fuser\.weight is \[32, 16, 3, 3\], not \[16, 32, 3, 3\]"),
        (np.full((16, 32, 3, 3), np.nan), r"fuser\.weight is not finite"),
    ],
)
def test_an_invalid_tensor_is_reported_by_its_name_in_the_file(value, message, tmp_path):
    tensors = make_checkpoint_tensors(SPOT, make_random_params(SPOT)) | {"fuser.weight": value}
    with pytest.raises(InputError, match=message):
        read_params(write_pth(tmp_path / "a.pth", tensors), SPOT)


def test_an_unused_tensor_causes_a_warning(tmp_path):
    tensors = make_checkpoint_tensors(SPOT, make_random_params(SPOT)) | {"old.weight": np.zeros(2)}
    with pytest.warns(UserWarning, match=r"doesn't use: old\.weight"):
        read_params(write_pth(tmp_path / "a.pth", tensors), SPOT)


def test_other_files_are_rejected(tmp_path):
    with pytest.raises(InputError, match="doesn't hold a state dict of CoTracker2"):
        jaxtrack.load(write_pth(tmp_path / "a.pth", {"fc.weight": np.zeros(2)}))
    with pytest.raises(InputError, match="not a PyTorch checkpoint"):
        jaxtrack.load(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "a.pth"))


def test_settings_disable_layers_and_are_validated(tmp_path):
    path = write_pth(tmp_path / "a.pth", make_checkpoint_tensors(Spot(), make_random_params(Spot())))
    tracker = jaxtrack.load(path, sensory=False, splat="average", overwrite_query=False)
    assert (tracker.model.splat, tracker.options.overwrite_query) == ("average", False)
    assert "sensory_gru" not in tracker.params["decoder"]
    for settings, message in [
        ({"iteration": 3}, "did you mean 'iterations'"),
        ({"iterations": 2}, "output_iteration must be at most"),
        ({"support_grid": -1}, "support_grid must be from 0"),
        ({"hidden": 64}, r"is \[256\], not \[128\]"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxtrack.load(path, **settings)
