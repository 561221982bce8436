"""AllTracker against the official code, at the tolerances of its specification."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from official_outputs import (
    assert_close,
    capture_intermediates,
    jit_advance,
    load_reference,
    needs_reference,
    write_seeded_checkpoint,
)

import jaxtrack
from jaxtrack.models import alltracker
from jaxtrack.models.alltracker import IMAGENET_MEAN, IMAGENET_STD
from jaxtrack.ops.trees import frames_of

pytestmark = needs_reference
SIZE = (199, 263)


@pytest.fixture(scope="module")
def trackers(tmp_path_factory):
    paths = {
        case: write_seeded_checkpoint(tmp_path_factory.mktemp(name), name)
        for case, name in (("", "alltracker"), ("tiny/", "alltracker_tiny"))
    }
    return {case: jaxtrack.load(path, size=SIZE, precision="float32") for case, path in paths.items()}


@pytest.fixture(scope="module")
def video():
    return load_reference("alltracker")["video_half"].repeat(2, 1).repeat(2, 2)[:, 1:, 1:]


def check_field(field, key, step):
    assert_close(field[..., ::step, ::step, :2], load_reference("alltracker")[f"{key}flow"], 5e-4)
    assert_close(
        jax.nn.sigmoid(field[..., ::step, ::step, 2:]), load_reference("alltracker")[f"{key}visconf"], 2e-5
    )


@pytest.mark.parametrize(("case", "step"), [("", 7), ("tiny/", 9)])
@pytest.mark.slow
def test_two_windows_and_both_overlap_policies(case, step, trackers, video):
    official, model, params = load_reference("alltracker"), trackers[case].model, trackers[case].params
    features = jax.jit(model.encode)(params, video)
    features = jax.tree.map(lambda array: array[np.minimum(np.arange(24), 19)], features)
    assert_close(features[0][0, ::7, ::7], official[f"{case}features"], 5e-4)
    advance = jit_advance(model)
    state, fields = model.start(params, features, 0), []
    for window in range(2):
        state, field = advance(params, state, frames_of(features, slice(8 * window, 8 * window + 16)))
        assert_close(state.estimate[:, ::3, ::3], official[f"{case}windows_low"][window], 5e-4)
        fields.append(field)
    check_field(np.concatenate([fields[0][:8], fields[1][:12]]), case, step)
    if not case:
        check_field(np.concatenate([fields[0], fields[1][8:12]]), "sliding/", step)


@pytest.mark.parametrize(("case", "frames", "step"), [("sliding/", slice(None), 7), ("pair/", [0, 3], 3)])
def test_flow_from_a_checkpoint_matches_the_official_demo(case, frames, step, trackers, video):
    official, model = load_reference("alltracker"), trackers[""].model
    fields = list(
        jaxtrack.Tracker(model, trackers[""].params, size=SIZE, overwrite_query=False).flow(video[frames])
    )
    frame_index = 1 if case == "pair/" else slice(None)
    flow, visible, confidence = (
        np.stack([getattr(field, name) for field in fields])[frame_index, ::step, ::step]
        for name in ("flow", "visible", "confidence")
    )
    assert_close(flow, official[f"{case}flow"], 5e-4)
    assert_close(confidence, official[f"{case}visconf"][..., 1], 2e-5)
    score = official[f"{case}visconf"].prod(-1)
    assert (visible == (score > 0.6))[abs(score - 0.6) > 1e-3].all()


def test_encoder_stages(trackers, video):
    model, params = trackers[""].model, trackers[""].params["encoder"]
    padded = np.pad(video[:1], [(0, 0), (28, 29), (28, 29), (0, 0)], "edge")
    _, intermediates = capture_intermediates(
        model.encoder_module, params, (padded / 255 - IMAGENET_MEAN) / IMAGENET_STD
    )
    for index, name in enumerate(["norm0", "stage0_2", "entry1", "stage1_2", "entry2", "stage2_8"]):
        step = 13 if index < 2 else 7
        assert_close(
            intermediates[name]["__call__"][0][0, ::step, ::step],
            load_reference("alltracker")[f"encoder/{index}"],
            5e-4,
        )


@pytest.mark.slow
def test_decoder_intermediates_in_the_first_iteration(trackers, video, monkeypatch):
    model, params, recorded = trackers[""].model, trackers[""].params, {}
    maps, _ = jax.jit(model.encode)(params, video[:16])
    keys_by_layer = {
        "motion": "motion",
        "compress": "compressed",
        "time_0": "time_block",
        "space_0": "space_block",
    }
    keys_by_layer["finish"] = "hidden"

    def record_call(call, arguments, options, context):
        output = call(*arguments, **options)
        if context.method_name == "fuse_inputs":
            recorded.update(context=arguments[1], corr=arguments[2])
        name = context.module.name
        if name in keys_by_layer and context.method_name == "__call__":
            recorded[keys_by_layer[name]] = output
        return output

    @jax.jit
    def run_decoder(weights, maps):
        with nn.intercept_methods(record_call):
            model.decoder.apply({"params": weights}, maps[0], maps, jnp.zeros((*maps.shape[:3], 4)))
        return frames_of(recorded, 5)

    def refine_once(module, estimate, iteration_count, *constants):
        return (refined := module.refine(estimate, *constants)), frames_of(refined, None)

    monkeypatch.setattr(alltracker, "iterate_refinement", refine_once)
    monkeypatch.setattr(
        alltracker, "blockwise", lambda module, name, *maps, cost: getattr(module, name)(*maps)
    )
    outputs = run_decoder(params["decoder"], maps)
    assert len(outputs) == 7
    for key, actual in outputs.items():
        assert_close(actual[::7, ::7], load_reference("alltracker")[f"i1/{key}"], 5e-4)
