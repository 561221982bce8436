"""What distinguishes an imported CoTracker2 checkpoint from a model that jaxtrack trains."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from support import TINY_MODELS, make_random_params
from toy_training import generate_slide_batches

import jaxtrack
from jaxtrack.models import MODELS
from jaxtrack.models.registry import model_to_dict
from jaxtrack.training import loop
from jaxtrack.training.config import RunConfig, TrainConfig
from jaxtrack.weights.native import read_model, save_weights

MODEL = TINY_MODELS["cotracker2"]
IMPORTED_MODEL = replace(MODEL, wrong_axis_mask=True)


@pytest.mark.parametrize(
    ("name", "settings", "expects_leak"),
    [("cotracker2", {}, False), ("altracker", {}, False), ("cotracker2", {"wrong_axis_mask": True}, True)],
)
def test_an_inactive_track_affects_the_others_only_with_the_wrong_axis_mask(name, settings, expects_leak):
    transformer = MODELS[name](layers=1, heads=2, proxies=4, **settings).build_transformer()
    used, active = np.arange(6) < 4, np.arange(6) < 3
    tokens = np.random.default_rng(0).normal(size=(6, 2, 8)).astype(np.float32)
    inputs = [jax.numpy.asarray(array) for array in (tokens, used, active)]
    params, apply = jax.jit(transformer.init)(jax.random.key(0), *inputs), jax.jit(transformer.apply)
    before, after = apply(params, *inputs), apply(params, inputs[0].at[3].multiply(-1), *inputs[1:])
    assert (abs(before - after)[:3].max() > 1e-6) == expects_leak


def test_saving_an_imported_model_keeps_its_mask_and_loading_defaults_to_float32(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtrack.inference.loading.get_fastest_precision", lambda: "bfloat16")
    save_weights(tmp_path / "a.safetensors", IMPORTED_MODEL, make_random_params(MODEL))
    model = jaxtrack.load(tmp_path / "a.safetensors").model
    assert (model.wrong_axis_mask, model.precision) == (True, "float32")


def test_weights_that_predate_the_setting_use_the_correct_mask(tmp_path):
    config = {key: value for key, value in model_to_dict(MODEL).items() if key != "wrong_axis_mask"}
    metadata = {"jaxtrack": json.dumps({"format_version": 1, "model": config})}
    tensors = flatten_dict(make_random_params(MODEL), sep="/")
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors", metadata)
    assert not jaxtrack.load(tmp_path / "a.safetensors").model.wrong_axis_mask


def test_fine_tuning_an_imported_model_uses_and_saves_the_correct_mask(tmp_path, monkeypatch):
    trained_models = []

    def build_identity_step(model, *_):
        trained_models.append(model)
        return lambda state, batch: (state, {"loss": np.float32(1)})

    monkeypatch.setattr(loop, "build_train_step", build_identity_step)
    monkeypatch.setattr(loop, "initialize_params", lambda config: make_random_params(MODEL))
    config = TrainConfig(run=RunConfig(steps=1, batch_size=2), model=IMPORTED_MODEL)
    assert read_model(loop.train(config, generate_slide_batches, tmp_path)) == MODEL
    assert trained_models == [MODEL]
