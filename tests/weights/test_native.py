import json
import pickle

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from support import TINY_COMPACT, make_random_params

import jaxtrack
from jaxtrack import InputError
from jaxtrack.models.registry import model_to_dict
from jaxtrack.weights import shapes
from jaxtrack.weights.catalog import find_weights
from jaxtrack.weights.native import read_model, read_params, save_weights

PARAMS = make_random_params(TINY_COMPACT)


@pytest.fixture
def path(tmp_path):
    save_weights(tmp_path / "weights.safetensors", TINY_COMPACT, PARAMS)
    return tmp_path / "weights.safetensors"


def test_a_file_and_its_directory_load_what_was_saved(path):
    for name in (path, str(path.parent)):
        tracker = jaxtrack.load(name)
        assert tracker.model == TINY_COMPACT
        jax.tree.map(
            lambda a, b: assert_array_equal(a, b, strict=True), jax.device_get(tracker.params), PARAMS
        )


def test_a_noncontiguous_array_is_saved_by_value(tmp_path):
    save_weights(tmp_path / "w", TINY_COMPACT, {"kernel": np.arange(6.0).reshape(2, 3).T})
    assert safetensors.numpy.load_file(tmp_path / "w")["kernel"].tolist() == [[0, 3], [1, 4], [2, 5]]


TENSOR_NAME = "decoder/judge/bias"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tensors, header: tensors.pop(TENSOR_NAME), f"lacks the tensor {TENSOR_NAME}"),
        (
            lambda tensors, header: tensors.update({TENSOR_NAME: np.zeros(3, "f")}),
            rf"{TENSOR_NAME} is \[3\], not \[16\]",
        ),
        (
            lambda tensors, header: tensors.update({TENSOR_NAME: np.full(16, np.nan, "f")}),
            f"{TENSOR_NAME} is not finite",
        ),
        (lambda tensors, header: tensors.update(extra=np.zeros(1, "f")), "doesn't: extra"),
        (lambda tensors, header: header.update(format_version=2), "upgrade"),
        (lambda tensors, header: header["model"].update(name="other"), "Unknown model 'other'"),
        (lambda tensors, header: header.clear(), "not a jaxtrack weights file"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(path, corrupt, message):
    tensors, header = (
        safetensors.numpy.load_file(path),
        {"format_version": 1, "model": model_to_dict(TINY_COMPACT)},
    )
    corrupt(tensors, header)
    safetensors.numpy.save_file(tensors, path, {"jaxtrack": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        jaxtrack.load(path)


def test_the_shipped_signature_is_current():
    model = read_model(find_weights("compact"))
    signature = shapes.compute_signature(model, shapes.get_param_shapes(model))
    assert signature == shapes.SHIPPED_SIGNATURE, f"Set SHIPPED_SIGNATURE in shapes.py to {signature!r}."


def test_the_shipped_weights_are_validated_without_tracing_the_model(monkeypatch):
    monkeypatch.setattr(shapes, "get_param_shapes", lambda model: pytest.fail("The model was traced."))
    assert jaxtrack.load(precision="bfloat16").model.name == "compact"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [(lambda bias: bias * np.nan, "is not finite"), (lambda bias: bias[:3], r"is \[3\]")],
)
def test_a_corrupted_copy_of_the_shipped_weights_is_rejected(corrupt, message, tmp_path):
    tensors = safetensors.numpy.load_file(find_weights("compact"))
    safetensors.numpy.save_file(tensors | {TENSOR_NAME: corrupt(tensors[TENSOR_NAME])}, tmp_path / "copy")
    with pytest.raises(InputError, match=f"{TENSOR_NAME} {message}"):
        read_params(tmp_path / "copy", read_model(find_weights("compact")))


def test_truncated_empty_and_pickled_files_are_rejected(path):
    for data in (path.read_bytes()[:-100], b"", pickle.dumps({"a": 1})):
        path.write_bytes(data)
        with pytest.raises(InputError, match="not a jaxtrack weights file"):
            jaxtrack.load(path)


def test_unknown_names_and_unfinished_runs_are_rejected(tmp_path):
    with pytest.raises(InputError, match="did you mean 'compact'"):
        jaxtrack.load("compcat")
    with pytest.raises(InputError, match="when it ends"):
        jaxtrack.load(tmp_path)
