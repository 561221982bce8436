"""The accelerator's choices, run on a CPU and lowered for CUDA and TPU."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate2d
from scipy.special import softmax
from support import TINY_COMPACT, IndependentShiftModel, make_random_params, make_shift_clip

from jaxtrack import Tracker
from jaxtrack.backend import BACKENDS
from jaxtrack.inference import runner
from jaxtrack.inference.options import Options
from jaxtrack.inference.replicas import Replicas
from jaxtrack.ops.convolution import convolve, convolve_depthwise
from jaxtrack.ops.correlation import argmax_2d, local_correlation
from jaxtrack.ops.motion import _solve_positive_definite, estimate_homography
from jaxtrack.ops.products import attend


@pytest.fixture(autouse=True)
def select_gpu_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def sample_normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


def lower_for_platform(platform, function, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


def create_runner(model, params):
    support = Options().create_support_points(model, model.size)
    return runner.ChunkRunner(runner.RunnerConfig(model, Replicas(params), support))


def push_and_close(chunk_runner, frames):
    """Return the indices and the positions of all frames that become final."""
    chunks = list(chunk_runner.push(frames, close=True))
    indices = [index for chunk in chunks for index in chunk.frames.tolist()]
    return indices, np.concatenate([chunk.predictions.xy for chunk in chunks])


@pytest.mark.parametrize("key_mask", [None, np.arange(9) % 3 == 1, np.zeros(9, bool)])
def test_fused_attention_matches_the_definition(key_mask):
    queries, keys, values = sample_normal(2, 5, 3, 8), sample_normal(2, 9, 3, 8), sample_normal(2, 9, 3, 16)
    scores = np.einsum("bqhd,bkhd->bhqk", queries, keys) / np.sqrt(8)
    weights = softmax(scores if key_mask is None else np.where(key_mask, scores, -1e30), -1)
    expected = np.einsum("bhqk,bkhd->bqhd", weights, values)
    mask = None if key_mask is None else jnp.asarray(key_mask)
    actual = jax.jit(lambda *arrays: attend(*arrays, "bfloat16"))(queries, keys, values, mask)
    assert_allclose(actual, expected, atol=0.03)
    assert_array_equal(actual, actual.astype(jnp.bfloat16))  # Only the fused form rounds its result.


def test_fused_attention_has_the_gradient_of_float32_attention():
    arrays, key_mask = (
        (sample_normal(2, 1, 5, 2, 8), sample_normal(2, 1, 9, 2, 8), sample_normal(2, 1, 9, 2, 16)),
        jnp.arange(9) > 2,
    )

    def compute_gradients(dtype):
        loss = jax.checkpoint(lambda *inputs: jnp.square(attend(*inputs, key_mask, dtype)).sum())
        return jax.jit(jax.vmap(jax.grad(loss, (0, 1, 2))))(*arrays)

    for actual, expected in zip(compute_gradients("bfloat16"), compute_gradients("float32"), strict=True):
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_native_depthwise_convolution_matches_scipy():
    maps, kernel = sample_normal(1, 9, 11, 3), sample_normal(7, 7, 3)
    expected = np.stack([correlate2d(maps[0, ..., c], kernel[..., c], "same") for c in range(3)], -1)
    assert_allclose(convolve_depthwise(maps, kernel)[0], expected, atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_argmax_chooses_the_last_of_equal_scores(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    xy, scores = argmax_2d(jnp.array([[[0.0, 5, 1], [2, 3, 4]], [[7, 0, 0], [0, 7, 0]]]))
    assert (xy.tolist(), scores.tolist()) == ([[1, 0], [1, 1]], [5, 7])


def test_unrolled_solve_matches_numpy():
    matrix, right_side = sample_normal(8, 8) @ sample_normal(8, 8).T + np.eye(8), sample_normal(8)
    assert_allclose(
        jax.jit(lambda: _solve_positive_definite(matrix, right_side))(),
        np.linalg.solve(matrix, right_side),
        atol=1e-4,
    )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowerings_have_no_cpu_workaround(platform):
    lower = partial(lower_for_platform, platform)
    module = lower(lambda *arrays: convolve(*arrays), (1, 32, 32, 96), (3, 3, 96, 96))
    assert module.count("stablehlo.convolution") == 1 and "dot_general" not in module
    module = lower(lambda *arrays: convolve_depthwise(*arrays), (1, 8, 8, 4), (7, 7, 4))
    assert "feature_group_count = 4" in module and "stablehlo.slice" not in module
    module = lower(lambda *arrays: local_correlation(*arrays, 1), (8, 8, 4), (3, 2, 4), (3, 2))
    assert "stablehlo.case" not in module
    module = lower(lambda *arrays: estimate_homography(*arrays, 8), (8, 8, 4), (8, 8, 4))
    assert "stablehlo.while" not in module and "argmax" in module


def test_closed_runner_runs_one_program_with_one_shape(monkeypatch):
    model, shapes, track_chunk = IndependentShiftModel(span=1, stride=1), [], runner.track_chunk

    def record_shape(model, params, frames, *arguments):
        shapes.append(len(frames))
        return track_chunk(model, params, frames, *arguments)

    monkeypatch.setattr(runner, "track_chunk", record_shape)
    clip, shifts = make_shift_clip(37)
    chunk_runner = create_runner(model, model.init(jax.random.key(0)))
    chunk_runner.add(np.arange(1), np.ones((1, 2), np.float32), np.zeros(1, int))
    _, xy = push_and_close(chunk_runner, clip)
    assert shapes == [16, 16, 16]
    assert_allclose(xy[:, 0], 1 + shifts - shifts[0], atol=1e-4)


def test_points_in_groups_of_several_sizes_are_all_tracked(monkeypatch):
    monkeypatch.setitem(BACKENDS, "gpu", replace(BACKENDS["gpu"], group_sizes=(2, 8)))
    model, (clip, shifts) = IndependentShiftModel(span=1, stride=1), make_shift_clip(18)
    xy = np.random.default_rng(0).uniform(0, 7, (9, 2))
    tracks = Tracker(model, model.init(jax.random.key(0))).track(clip, np.insert(xy, 0, 0, 1))
    assert_allclose(tracks.xy, xy + shifts[:, None] - shifts[0], atol=1e-4)


@pytest.mark.slow
def test_fused_runner_resumes_exactly_from_its_state_dict(monkeypatch):
    monkeypatch.setitem(BACKENDS, "gpu", replace(BACKENDS["gpu"], group_sizes=(4,), chunk_frames=2))
    params, clip = (
        make_random_params(TINY_COMPACT),
        np.random.default_rng(0).integers(0, 256, (7, *TINY_COMPACT.size, 3), np.uint8),
    )
    original, resumed = create_runner(TINY_COMPACT, params), create_runner(TINY_COMPACT, params)
    original.add(np.array([7, 3]), np.array([[9, 9], [20, 12]], np.float32), np.array([0, 3]))
    list(original.push(clip[:2]))
    resumed.load_state_dict(original.state_dict(), clip[0])
    (_, expected_xy), (indices, xy) = push_and_close(original, clip[2:]), push_and_close(resumed, clip[2:])
    assert (indices, resumed.ids.tolist()) == ([2, 3, 4, 5, 6], [7, 3])
    assert_array_equal(xy, expected_xy)
