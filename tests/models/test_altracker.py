"""Language conditioning, with a tiny CLIP."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    ROOT,
    TINY_ALTRACKER,
    TINY_COMPACT,
    TINY_LANGUAGE,
    TINY_MODELS,
    make_random_params,
    run_command,
)
from toy_training import generate_slide_batches

import jaxtrack
from data_pipeline.slide import slide
from jaxtrack import InputError, Tracker
from jaxtrack.layers.language import TextIntegration
from jaxtrack.models import ALTracker
from jaxtrack.models.registry import apply_settings
from jaxtrack.training.config import RunConfig, TrainConfig, read_config
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.loop import train
from jaxtrack.training.optimizer import OptimizerConfig
from jaxtrack.weights.shapes import get_param_shapes

CLIP = np.concatenate([slide(2, 32, 48, seed=1) // 4, slide(7, 32, 48)])


@pytest.mark.parametrize("method", ["both", "cat", "map"])
@pytest.mark.parametrize("text_count", [1, 2])
def test_integration_matches_equation_2_of_the_paper(method, text_count):
    rng, layer = np.random.default_rng(0), TextIntegration(method, "float32")
    maps, text = (
        jax.numpy.array(rng.normal(size=shape), "float32") for shape in [(2, 3, 4, 6), (text_count, 5, 7)]
    )
    shapes = jax.eval_shape(layer.init, jax.random.key(0), maps, text)
    weights = jax.tree.map(lambda shape: jax.numpy.float32(rng.normal(size=shape.shape)), shapes)["params"]
    tokens = np.asarray(text) @ weights["words"]["kernel"] + weights["words"]["bias"]
    tokens = np.broadcast_to(tokens / np.linalg.norm(tokens, axis=-1, keepdims=True), (2, 5, 6))
    parts = {
        "from_features": maps,
        "from_maps": np.einsum("thwc,tkc->thwk", maps, tokens),
        "from_text": np.broadcast_to(tokens.mean(1)[:, None, None], maps.shape),
    }
    input_names = {
        "both": ["from_features", "from_maps"],
        "cat": ["from_features", "from_text"],
        "map": ["from_maps"],
    }[method]
    expected = np.concatenate([parts[name] for name in input_names], -1) @ np.concatenate(
        [weights[name] for name in input_names]
    )
    assert_allclose(layer.apply({"params": weights}, maps, text), expected + weights["bias"], atol=1e-4)


def test_the_default_has_the_papers_layers():
    layers = {
        "/".join(name.split("/")[1:3])
        for name in get_param_shapes(ALTracker())
        if name.startswith("language/")
    }
    counts = [
        sum(name.startswith(prefix) for name in {layer.split("/")[0] for layer in layers})
        for prefix in ("self", "cross")
    ]
    assert counts == [6, 6]
    assert sorted(name for name in layers if "mapping" in name) == [
        "mapping/hidden0",
        "mapping/hidden1",
        "mapping/tokens",
    ]


@pytest.mark.parametrize(
    "model",
    [
        TINY_ALTRACKER,
        pytest.param(replace(TINY_COMPACT, language=TINY_LANGUAGE), marks=pytest.mark.slow),
        pytest.param(
            replace(TINY_COMPACT, language=replace(TINY_LANGUAGE, text_from="frame")), marks=pytest.mark.slow
        ),
        pytest.param(replace(TINY_MODELS["spot"], language=TINY_LANGUAGE), marks=pytest.mark.slow),
    ],
    ids=["altracker", "compact", "each frame", "spot"],
)
def test_a_stream_equals_track_and_the_text_depends_on_the_first_frame(model):
    """The query is late, so a model without support points skips the frame that the text comes from."""
    tracker, queries = Tracker(model, make_random_params(model)), [[6, 20, 12]]
    expected_xy, stream = tracker.track(CLIP, queries).xy[6:], tracker.stream(queries)
    assert_array_equal(
        np.concatenate([chunk.xy for chunk in [*map(stream.push, CLIP), stream.close()]])[6:], expected_xy
    )
    other_xy = tracker.track(np.concatenate([255 - CLIP[:1], CLIP[1:]]), queries).xy[6:]
    assert np.array_equal(other_xy, expected_xy) == (model.language.text_from == "frame")


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"decoder": "gru"}, {"language.mapping": "transformer"}],
    ids=["gru", "transformer"],
)
def test_training_updates_every_layer_that_is_not_frozen(changes, tmp_path):
    model = apply_settings(TINY_ALTRACKER, size=(32, 32), **changes)
    optimizer = OptimizerConfig(method="adamw", learning_rate=1e-2, weight_decay=0.0)
    config = TrainConfig(
        run=RunConfig(steps=100, batch_size=2, frozen=("encoder", "language/image")),
        model=model,
        optimiser=optimizer,
    )
    tracker = jaxtrack.load(train(config, generate_slide_batches, tmp_path, progress=False), support_grid=0)
    before, after = (flatten_dict(params, sep="/") for params in (initialize_params(config), tracker.params))
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    frozen = ("encoder/", "language/image/", "language/text/", "refiner/time_table")
    assert unchanged == {name for name in before if name.startswith(frozen)}
    assert {
        "language/tokens",
        "language/mapping/tokens/kernel",
        "language/cross0/query/kernel",
    } <= before.keys() - unchanged

    batch = next(generate_slide_batches(0, 0, [0, 1]))
    for frames, xy in zip(batch.frames, batch.xy, strict=True):
        tracks = tracker.track(frames, np.insert(xy[0], 0, 0, axis=1))
        assert abs(tracks.xy - xy).mean() < 0.5 * abs(xy[0] - xy).mean()


def test_variants_and_overrides_apply_to_the_language_table():
    path = ROOT / "experiments/configs/altracker/transformer.toml"
    language = read_config(path, {"model.language.learned_tokens": 3}).model.language
    assert (language.mapping, language.learned_tokens, language.self_layers) == ("transformer", 3, 6)
    assert read_config(path, {"model.language": False}).model.language is None
    with pytest.raises(InputError, match=r"did you mean 'model\.language\.mapping'"):
        read_config(path, {"model.language.maping": "mlp"})


def test_without_clip_the_error_names_the_url_and_the_config_key(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    command = f"train {ROOT}/experiments/configs/altracker_smoke.toml --out {tmp_path}/run"
    assert run_command(command) == run_command(f"{command} --set run.clip=''") == 1
    offline_error, unset_error = capsys.readouterr().err.splitlines()
    assert (
        "resnet50_clip.openai/resolve/main/open_clip_model.safetensors" in offline_error
        and "run.clip to its path" in offline_error
    )
    assert 'set run.clip = "timm/resnet50_clip.openai"' in unset_error
