"""`scan` and `track_clip` under a user's own JAX transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import TINY_COMPACT, KeepFirstShiftModel, ShiftModel, make_random_params, make_shift_clip

from data_pipeline.slide import slide
from jaxtrack.inference.scan import scan, track_clip
from jaxtrack.models import Slots
from jaxtrack.ops.trees import frames_of

PARAMS = make_random_params(TINY_COMPACT)
CLIPS = jnp.array([slide(4, 32, 48, seed) for seed in (0, 1)])
QUERIES = Slots(jnp.array([[10.0, 12], [30.5, 20], [20, 8]]), jnp.array([0, 1, 0]), jnp.ones(3, bool))


def track_positions(params, frames, queries=QUERIES):
    return track_clip(TINY_COMPACT, params, frames, queries).xy


track_positions_jitted = jax.jit(track_positions)


def test_scan_equals_an_explicit_loop_of_steps():
    features = jax.jit(TINY_COMPACT.encode)(PARAMS, CLIPS[0])
    features = jax.jit(TINY_COMPACT.link)(features, frames_of(features, slice(1)))
    state, step = TINY_COMPACT.start(PARAMS, frames_of(features, slice(1)), 3), jax.jit(TINY_COMPACT.step)
    for t, expected in enumerate(track_positions_jitted(PARAMS, CLIPS[0], QUERIES)):
        queries = QUERIES._replace(frame=QUERIES.frame - t)
        state, estimates = step(PARAMS, state, frames_of(features, slice(t, t + 1)), queries)
        assert_allclose(estimates.xy[0], expected, atol=1e-3)
    assert {len(array) for array in jax.tree.leaves(state)} == {3}


def test_vmap_and_pmap_equal_a_loop_over_clips():
    expected = np.stack([track_positions_jitted(PARAMS, clip, QUERIES) for clip in CLIPS])
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    assert_allclose(jax.jit(jax.vmap(track_positions, (None, 0)))(PARAMS, CLIPS), expected, atol=1e-3)
    assert_allclose(jax.pmap(track_positions, in_axes=(None, 0))(PARAMS, CLIPS[:1]), expected[:1], atol=1e-3)


@pytest.mark.slow
def test_gradients_reach_the_encoder_and_match_finite_differences():
    # The search and the start of each refinement are detached, so this checks a path that has neither.
    def sum_first_refinement(params):
        return track_clip(TINY_COMPACT, params, CLIPS[0, :2], QUERIES).trace.refined_xy[0][1, 0, ::2].sum()

    value_and_grad = jax.jit(jax.value_and_grad(sum_first_refinement))
    gradient = value_and_grad(PARAMS)[1]["encoder"]["head16"]["bias"]
    assert np.linalg.norm(gradient) > 0.01

    def evaluate_along_gradient(step_size):
        params = jax.tree.map(np.copy, PARAMS)
        params["encoder"]["head16"]["bias"] += step_size * np.asarray(gradient) / np.linalg.norm(gradient)
        return value_and_grad(params)[0]

    assert (evaluate_along_gradient(0.01) - evaluate_along_gradient(-0.01)) / 0.02 == pytest.approx(
        np.linalg.norm(gradient), rel=0.02
    )


def test_unused_slots_have_no_effect_even_with_extreme_values():
    corrupted = Slots(QUERIES.xy.at[2].set(1e9), QUERIES.frame, QUERIES.used.at[2].set(False))
    assert_allclose(
        track_positions_jitted(PARAMS, CLIPS[0], corrupted)[:, :2],
        track_positions_jitted(PARAMS, CLIPS[0], QUERIES)[:, :2],
    )


@pytest.mark.parametrize(
    ("model", "expected_offsets"),
    [
        (ShiftModel(), [0, 1, 0, 1, 0, 1, 2]),
        (KeepFirstShiftModel(), [0, 1, 2, 3, 2, 3, 2]),
        (ShiftModel(span=3, stride=3), [0, 1, 2, 0, 1, 2, 0]),
        (ShiftModel(span=16, stride=8), [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_each_frame_keeps_the_estimate_that_the_model_states(model, expected_offsets):
    frames, shifts = make_shift_clip(7)
    queries = Slots(jnp.array([[3.0, 4.0]]), jnp.array([0]), jnp.array([True]))
    estimates = jax.jit(track_clip, static_argnums=0)(model, model.init(jax.random.key(0)), frames, queries)
    assert_allclose(estimates.xy[:, 0], (3, 4) + shifts - shifts[0])
    assert_allclose(10 * estimates.confidence_logits[:, 0], expected_offsets, atol=1e-5)


def test_scan_continues_from_its_state_and_the_overlap():
    model, features = ShiftModel(), jnp.array(make_shift_clip(10)[1], jnp.float32)
    run_scan, empty_state = functools.partial(scan, model, {}), model.start({}, features[:1], 3)
    _, expected = run_scan(empty_state, features, QUERIES)
    state, _ = run_scan(empty_state, features[:6], QUERIES)
    _, continued = run_scan(state, features[4:], QUERIES._replace(frame=QUERIES.frame - 4))
    assert_allclose(continued.xy, expected.xy[2:])


def test_frames_of_any_size_are_padded_without_moving_points():
    frames = slide(4, 32, 48)
    frames[:, 25:], frames[:, :, 41:] = frames[:, 24:25], frames[:, :, 40:41]
    frames[:, 25:] = frames[:, 24:25]
    assert_allclose(
        track_positions_jitted(PARAMS, jnp.array(frames[:, :25, :41]), QUERIES),
        track_positions_jitted(PARAMS, jnp.array(frames), QUERIES),
        atol=1e-3,
    )
