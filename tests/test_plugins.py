"""The example plug-in, found as an installed package is."""

import json
import sys
import tomllib

import jax
import numpy as np
import pytest
from support import ROOT, TINY_MODELS, run_command

import jaxtrack
from data_pipeline.slide import slide, slide_truth
from data_pipeline.training_data import SOURCES
from jaxtrack.io.video.writer import write_video
from jaxtrack.layers.encoders import ENCODERS
from jaxtrack.models import MODELS
from jaxtrack.models.registry import apply_settings
from jaxtrack.plugins import import_plugins
from jaxtrack.training.losses import LOSSES

EXAMPLE = ROOT / "examples/plugin"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install_plugin(module):
        (tmp_path / "site/matcher-0.1.0.dist-info").mkdir(parents=True)
        (tmp_path / "site/matcher-0.1.0.dist-info/entry_points.txt").write_text(
            f"[jaxtrack]\nmatcher = {module}"
        )
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.syspath_prepend(EXAMPLE)
        import_plugins.cache_clear()

    monkeypatch.chdir(tmp_path)
    yield install_plugin
    sys.modules.pop("matcher", None)
    for registry, name in (
        (MODELS, "matcher"),
        (ENCODERS, "patches"),
        (LOSSES, "distance"),
        (SOURCES, "slides"),
    ):
        registry.pop(name, None)


def test_the_example_trains_evaluates_and_streams(install_plugin, tmp_path):
    assert len((EXAMPLE / "matcher.py").read_text().splitlines()) < 100
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install_plugin(project["entry-points"]["jaxtrack"]["matcher"])
    assert run_command(f"train {EXAMPLE}/matcher.toml --out run") == 0
    assert "distance" in (tmp_path / "run/log.jsonl").read_text()

    clip, expected_xy = slide(8), slide_truth([[0, 40, 30]], 8)
    write_video("clip/video.mp4", clip)
    np.savez(
        "clip/labels.npz", points=(expected_xy.swapaxes(0, 1) + 0.5) / (128, 96), occluded=np.zeros((1, 8))
    )
    assert run_command("eval clip --model run --json scores.json") == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["delta_avg"] > 60  # A stationary prediction scores 14.

    stream = jaxtrack.load("run").stream([[0, 40, 30]])
    assert abs(np.concatenate([stream.push(frame).xy for frame in clip]) - expected_xy).max() < 0.5

    (tmp_path / "queries.csv").write_text("t,x,y\n3,46,33\n")
    assert run_command("track clip/video.mp4 --model run --queries queries.csv -o tracks.npz") == 0
    similarity = np.load("tracks.npz")["extra_similarity"]
    assert similarity.shape == (8, 1) and similarity[3, 0] == 1
    assert 0.7 < similarity.min() < 1


@pytest.mark.parametrize("name", ["cotracker3", "spot"])
def test_example_encoder_fits_the_models_that_take_one(install_plugin, name):
    install_plugin("matcher")
    model = apply_settings(TINY_MODELS[name], encoder="patches")
    params = jax.eval_shape(model.init, jax.random.key(0))
    assert params["encoder"]["layers_0"]["kernel"].shape == (8, 8, 3, 8)
    assert jax.eval_shape(model.encode, params, slide(2, 32, 48))[0].shape[:3] == (2, 8, 12)


def test_import_error_names_the_plugin(install_plugin):
    install_plugin("no_such_module")
    with pytest.raises(jaxtrack.InputError, match=r"plug-in matcher .*no_such_module"):
        MODELS["matcher"]
