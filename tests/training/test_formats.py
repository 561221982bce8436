"""Every release must read a run directory of format 1. Never regenerate format-1.zip."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY_COMPACT, run_command
from toy_training import read_tensors

import jaxtrack
from data_pipeline.slide import slide
from jaxtrack import InputError
from jaxtrack.models import Compact
from jaxtrack.training.config import RunConfig, TrainConfig, read_config
from jaxtrack.training.loop import train
from jaxtrack.training.run_directory import read_resumed_model
from jaxtrack.weights.catalog import find_weights
from jaxtrack.weights.native import read_model

STORED_MODEL = replace(TINY_COMPACT, scene_motion=False)
STORED_CONFIG = TrainConfig(run=RunConfig(steps=2, batch_size=1), model=STORED_MODEL)
TOML_WITHOUT_SCENE_MOTION = """
run = {steps = 2, batch_size = 1}
data = {frames = 2, size = [32, 48], points = 4, textures = 8}
validation = {every = 0}

[model]
size = [32, 48]
channels = [8, 8, 8]
clip_width = 4
clip_blocks = [1, 1]
hidden = 16
radius = 1
"""


@pytest.fixture
def run_directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "config.toml").write_text(TOML_WITHOUT_SCENE_MOTION)
    return tmp_path / "config.toml"


def edit_stored_config(run_directory, edit):
    stored = json.loads((run_directory / "config.json").read_text())
    edit(stored)
    (run_directory / "config.json").write_text(json.dumps(stored))


def test_format_1_weights_produce_the_recorded_tracks(run_directory):
    xy = jaxtrack.load(run_directory).track(slide(3, 32, 48), [[0, 20, 10]]).xy[:, 0]
    assert_allclose(xy, [[20, 10], [20.20542, 12.23424], [22.23481, 12.42812]], atol=1e-3)


def test_format_1_run_resumes_with_its_original_toml_and_command(run_directory, config_path, capsys):
    expected = read_tensors(run_directory)
    (run_directory / "weights.safetensors").unlink()
    assert run_command(f"train {config_path} --out {run_directory}") == 0
    assert "resuming from step 2" in capsys.readouterr().out
    jax.tree.map(assert_array_equal, read_tensors(run_directory), expected)
    assert read_model(run_directory / "weights.safetensors") == STORED_MODEL


@pytest.mark.parametrize("scene_motion", [False, True])
def test_unset_scene_motion_takes_the_stored_value(run_directory, config_path, scene_motion):
    edit_stored_config(run_directory, lambda stored: stored["model"].update(scene_motion=scene_motion))
    config = read_config(config_path, resumed_model=read_resumed_model(run_directory))
    assert config.model == replace(STORED_MODEL, scene_motion=scene_motion)


def test_run_without_saved_state_restarts_with_the_current_default(run_directory, config_path):
    shutil.rmtree(run_directory / "checkpoints")
    (run_directory / "weights.safetensors").unlink()
    assert read_config(config_path, resumed_model=read_resumed_model(run_directory)).model.scene_motion


def test_explicit_scene_motion_must_match_the_stored_run(run_directory, config_path):
    with pytest.raises(InputError, match=r"\(model\.scene_motion was False, now True\)"):
        jaxtrack.train(config_path, run_directory, overrides={"model.scene_motion": True})


def test_run_of_a_newer_format_is_rejected(run_directory):
    edit_stored_config(run_directory, lambda stored: stored.update(format_version=2))
    with pytest.raises(InputError, match="format version 2"):
        train(STORED_CONFIG, lambda *_: iter([]), run_directory)


def test_weights_that_predate_scene_motion_load_without_it(run_directory):
    assert read_model(run_directory / "weights.safetensors") == STORED_MODEL


def test_default_config_is_that_of_the_shipped_model():
    assert read_model(find_weights("compact")) == Compact()
