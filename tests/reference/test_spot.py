"""SPOT against the official code, at the tolerances of its specification."""

from dataclasses import replace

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
from jaxtrack.models import spot
from jaxtrack.ops.elementwise import instance_norm
from jaxtrack.ops.splatting import scatter_bilinear
from jaxtrack.ops.trees import frames_of

pytestmark = needs_reference


@pytest.fixture(scope="module")
def checkpoint_path(tmp_path_factory):
    return write_seeded_checkpoint(tmp_path_factory.mktemp("spot"), "spot")


@pytest.fixture(scope="module")
def tracker(checkpoint_path):
    return jaxtrack.load(checkpoint_path, size=(104, 136), precision="float32")


def check_subsampled(actual, key, step=5):
    assert_close(actual[0, ::step, ::step], load_reference("spot")[key], 1e-3, relative_tolerance=1e-3)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("", {}),
        ("last/", {"output_iteration": 16}),
        ("four/", {"iterations": 4}),
        ("trainlike/", {"iterations": 12, "output_iteration": 12, "warm_logit": "clip"}),
        ("odd/", {}),
    ],
)
@pytest.mark.slow
def test_flow_and_logits(case, settings, tracker):
    official, model = load_reference("spot"), replace(tracker.model, **settings)
    video, step = official["video"], 3 if case else 1
    if case == "odd/":
        video, step = video[:3, :70, :90], 1
    features = jax.jit(model.encode)(tracker.params, video)
    state = jax.jit(model.start, static_argnums=2)(tracker.params, frames_of(features, slice(1)), 0)
    advance = jit_advance(model)
    for t in range(len(video)):
        state, field = advance(tracker.params, state, frames_of(features, slice(t, t + 1)))
        if t:
            assert_close(field[0, ::step, ::step, :2], official[f"{case}flow"][t - 1], 1e-3)
            assert_close(field[0, ::step, ::step, 2], official[f"{case}logit"][t - 1], 1e-3)


def test_flow_from_a_checkpoint_matches_the_official_demo(tracker):
    official = load_reference("spot")
    first, *rest = tracker.flow(official["video"])
    assert not first.flow.any()
    assert_close([field.flow for field in rest], official["flow"], 1e-3)
    is_unambiguous = abs(official["logit"] - np.log(4)) > 1e-3
    assert (np.stack([field.visible for field in rest]) == (official["logit"] > np.log(4)))[
        is_unambiguous
    ].all()


@pytest.mark.slow
def test_bfloat16_error_is_no_larger_than_in_the_official_code(checkpoint_path):
    official = load_reference("spot")
    fields = jaxtrack.load(checkpoint_path, size=(104, 136), precision="bfloat16").flow(official["video"])
    error = abs(np.stack([field.flow for field in fields])[1:] - official["flow"])
    assert 1e-4 < error.mean() < 0.032
    assert error.max() < 0.49


def test_encoder_stages(tracker):
    output, intermediates = capture_intermediates(
        tracker.model.encoder_module,
        tracker.params["encoder"],
        load_reference("spot")["video"][:1] / 127.5 - 1,
    )
    check_subsampled(
        nn.relu(instance_norm(intermediates["stages"]["stem"]["__call__"][0])), "t0/fnet_stem", 17
    )
    for layer, (actual, step) in enumerate(
        zip(intermediates["stages"]["__call__"][0], [17, 9, 5], strict=True), 1
    ):
        check_subsampled(actual, f"t0/fnet_layer{layer}", step)
    check_subsampled(output, "t0/features")


@pytest.mark.slow
def test_decoder_intermediates_in_each_frame(tracker, monkeypatch):
    official, model, params = load_reference("spot"), tracker.model, tracker.params
    features = jax.jit(model.encode)(params, official["video"])
    state = jax.jit(model.start, static_argnums=2)(params, frames_of(features, slice(1)), 0)
    check_subsampled(state.initial.hidden, "t0/hidden")
    check_subsampled(state.context, "t0/context")
    recorded_loops, iterate = [], spot.iterate_refinement

    def record_iterations(module, initial, iteration_count, lookup, gate_inputs):
        recorded_loops.append(
            (lookup(initial.flow), *iterate(module, initial, iteration_count, lookup, gate_inputs))
        )
        return recorded_loops[-1][1:]

    def compute_intermediates(decoder, state, maps):
        keys, fused = decoder.recall(state.bank, maps)
        next_state, _ = decoder(state, maps)
        (correlation, fourth, early), (_, last, late) = recorded_loops
        scores = [0.25 * head(fourth.hidden) for head in (decoder.flow_scores, decoder.logit_scores)]
        trace = jnp.concatenate([jnp.concatenate(iterates[:2], -1) for iterates in (early, late)])[:, 0]
        readout = state.bank.read(keys[0], "float32")[None]
        return next_state, keys, readout, fused, correlation, frames_of(early, 0), scores, trace, last

    monkeypatch.setattr(spot, "iterate_refinement", record_iterations)
    run_decoder = jax.jit(
        lambda weights, *inputs: model.decoder.apply(
            {"params": weights}, *inputs, method=compute_intermediates
        )
    )
    for t in range(1, 8):
        initial = state.initial
        state, keys, readout, fused, correlation, first, scores, trace, last = run_decoder(
            params["decoder"], state, features[0][t : t + 1]
        )
        assert_close(np.concatenate(initial[:2], -1)[0], official["start_low"][t - 1], 1e-3)
        assert_close(last.flow[0], official["flow_low"][t - 1], 1e-3)
        assert_close(last.logit[0, ..., 0], official["logit_low"][t - 1], 1e-3)
        assert_close(
            scatter_bilinear(nn.sigmoid(last.logit[0]), last.flow[0])[..., 0],
            official["splat_weight"][t - 1],
            1e-3,
            1e-3,
        )
        outputs = {
            "key": keys,
            "readout": readout,
            "fused": fused,
            "hidden": last.hidden,
            "sensory": state.sensory,
        }
        outputs |= {"value": state.bank.values[-1:], "i4/flow_mask": scores[0], "i4/logit_mask": scores[1]}
        outputs |= {"i1/corr": correlation, "i1/motion": first.motion, "i1/hidden": first.hidden}
        for key in outputs.keys() & {key.removeprefix(f"t{t}/") for key in official}:
            check_subsampled(outputs[key], f"t{t}/{key}")
        if t in (1, 5):
            assert_close((first.flow - initial.flow)[0], official[f"t{t}/i1/delta_flow"], 1e-3)
            assert_close((first.logit - initial.logit)[0], official[f"t{t}/i1/delta_logit"], 1e-3)
            assert_close(trace[:, ::5, ::5], official[f"t{t}/trace"], 1e-3)
