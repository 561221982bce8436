"""The optimized operations against their reference definitions."""

from dataclasses import replace

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates
from scipy.special import softmax

from jaxtrack.backend import BACKENDS
from jaxtrack.ops import blocks, volumes
from jaxtrack.ops.convolution import convolve, convolve_depthwise
from jaxtrack.ops.coordinates import make_pixel_grid, rescale
from jaxtrack.ops.products import MATMUL_SPEC, attend, product
from jaxtrack.ops.resizing import adaptive_avg_pool_2x, resize, upsample_convex
from jaxtrack.ops.splatting import splat


def sample_normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


def convolve_reference(maps, kernel, stride=1, dilation=1, groups=1):
    padding = [(side // 2 * dilation,) * 2 for side in kernel.shape[:2]]
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        maps, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout, groups
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("shape", "stride", "dilation"),
    [
        ((3, 3, 64, 70), 1, 1),
        ((3, 3, 64, 64), 1, 1),
        ((1, 5, 65, 64), 1, 1),
        ((5, 1, 64, 96), 1, 1),
        ((3, 3, 3, 4), 2, 1),
        ((3, 3, 2, 2), 1, 2),
        ((1, 1, 3, 2), 2, 1),
    ],
)
def test_convolutions_and_their_gradients(shape, stride, dilation, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr("jaxtrack.ops.convolution.WINOGRAD_MIN_CELLS", 0)  # To reach Winograd's method.
    maps, kernel = sample_normal(2, 7, 10, shape[2]), sample_normal(*shape) / np.sqrt(np.prod(shape[:3]))

    def compute_output_and_gradients(function):
        output, pullback = jax.vjp(lambda *inputs: function(*inputs, stride, dilation), maps, kernel)
        return function(maps, kernel, stride, dilation), *pullback(sample_normal(*output.shape) / 8)

    for actual, expected in zip(
        *(jax.jit(lambda f=f: compute_output_and_gradients(f))() for f in (convolve, convolve_reference)),
        strict=True,
    ):
        assert_allclose(actual, expected, atol=5e-5)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("spec", "shapes"),
    [(MATMUL_SPEC, [(40, 24), (24, 32)]), ("bqhd,bkhd->bhqk", [(2, 5, 3, 8), (2, 4, 3, 8)])],
)
def test_gradients_of_products_in_bfloat16_are_near_those_in_float32(spec, shapes, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def compute_gradients(dtype):
        gradient_function = jax.grad(lambda a, b: jnp.square(product(spec, a, b, dtype)).sum(), (0, 1))
        return jax.jit(jax.vmap(gradient_function, (0, None)))(
            sample_normal(2, *shapes[0]), sample_normal(*shapes[1])
        )

    for rounded, exact in zip(compute_gradients("bfloat16"), compute_gradients("float32"), strict=True):
        assert 0 < np.linalg.norm(rounded - exact) < 0.01 * np.linalg.norm(exact)


def test_depthwise_convolution():
    maps, kernel = sample_normal(2, 5, 9, 3), sample_normal(7, 7, 3)
    assert_allclose(
        convolve_depthwise(maps, kernel), convolve_reference(maps, kernel[:, :, None], groups=3), atol=1e-5
    )


@pytest.mark.parametrize("length", [1, 6, 13, 31])
def test_blockwise_results_and_gradients_equal_the_direct_ones(length, monkeypatch):
    monkeypatch.setitem(BACKENDS, "cpu", replace(BACKENDS["cpu"], block_elements=5))
    x, block_sizes = sample_normal(3, length), []

    def process_block(a, tree):
        block_sizes.append(a.shape[1])
        return {"sum": (a * tree[0]).cumsum(0), "sign": a > 0}

    def compute_loss(x):
        result = blocks.in_blocks(process_block, x, [x], cost=1, axis=1)
        return result["sum"].sum(), result

    gradient, result = jax.grad(compute_loss, has_aux=True)(x)
    assert max(block_sizes) <= 5
    assert_allclose(result["sum"], (x * x).cumsum(0), rtol=1e-6)
    assert_allclose(blocks.in_blocks(lambda a: a + 1, x, cost=1, axis=1), x + 1)
    assert_array_equal(result["sign"], x > 0)
    assert_allclose(gradient, 2 * x * np.array([[3], [2], [1]]), rtol=1e-6)


def test_attention_ignores_masked_keys():
    queries, keys, values = sample_normal(1, 2, 1, 4), sample_normal(1, 3, 1, 4), sample_normal(1, 3, 1, 5)
    expected = softmax(queries[0, :, 0] @ keys[0, ::2, 0].T / 2, -1) @ values[0, ::2, 0]
    assert_allclose(
        attend(queries, keys, values, jnp.array([True, False, True]))[0, :, 0], expected, atol=1e-6
    )
    assert_allclose(attend(queries, keys, values, jnp.zeros(3, bool))[0, 0], values[0].mean(0), atol=1e-6)


@pytest.mark.parametrize("size", [(4, 5), (16, 7), (1, 30)])
def test_resizing_agrees_with_opencv_and_with_the_coordinates(size):
    image = np.array(sample_normal(9, 13, 3))
    assert_allclose(resize(image, size, "edges"), cv2.resize(image, size[::-1]), atol=1e-5)
    positions = resize(make_pixel_grid((9, 13)), size, "corners")
    assert_allclose(positions, rescale(make_pixel_grid(size), size, (9, 13), "corners"), atol=1e-5)
    assert positions[-1, [0, -1], 0].tolist() == pytest.approx([0, 12])


def test_adaptive_pooling_covers_an_odd_side():
    assert adaptive_avg_pool_2x(jnp.array([0.0, 3, 6, 12, 30]).reshape(1, 1, 5, 1)).ravel().tolist() == [
        3,
        16,
    ]


def test_convex_upsampling_selects_the_highest_scoring_neighbor():
    scores = np.zeros((1, 1, 2, 9, 2, 2), np.float32)
    scores[..., 4, :, 0], scores[..., 5, :, 1] = 50, 50  # Left pixels select their cell, right ones the next.
    upsampled = upsample_convex(
        jnp.array([3.0, 7.0]).reshape(1, 1, 2, 1), jnp.array(scores.reshape(1, 1, 2, 36)), 2
    )
    assert_allclose(upsampled[0, ..., 0], [[3, 7, 7, 0]] * 2, atol=1e-6)


@pytest.mark.parametrize("max_elements", [0, 10**9], ids=["local", "stored"])
@pytest.mark.parametrize(("border", "mode"), [("edge", "nearest"), ("zero", "grid-constant")])
def test_correlations_are_samples_of_all_pairs(max_elements, border, mode, monkeypatch):
    monkeypatch.setattr(volumes, "MAX_VOLUME_ELEMENTS", max_elements)
    reference, pyramid, flow = (
        sample_normal(3, 5, 4),
        [sample_normal(2, 3, 5, 4), sample_normal(2, 2, 3, 4)],
        2 * sample_normal(2, 3, 5, 2),
    )
    correlations = jax.jit(
        lambda: volumes.build_correlation_lookup(reference, pyramid, 1, border, "float32")(flow)
    )()
    dx, dy = np.mgrid[-1:2, -1:2].reshape(2, 9)
    for frame, row, column in np.ndindex(2, 3, 5):
        x, y = np.array(flow)[frame, row, column] + (column, row)
        pairs = [np.array(level)[frame] @ np.array(reference)[row, column] / 2 for level in pyramid]
        expected = [
            map_coordinates(pairs[n], [y / 2**n + dy, x / 2**n + dx], order=1, mode=mode) for n in (0, 1)
        ]
        assert_allclose(np.array(correlations)[frame, row, column], np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "expected_overlap"),
    [
        ("sum", 2 / 2 + 8),
        ("average", (2 / 2 + 8) / 1.5),
        ("linear", (2 / 2 + 8 * 0.25) / 0.75),
        ("softmax", (np.e + 8 * np.e**0.25) / (np.e / 2 + np.e**0.25)),
    ],
)
def test_splatting(mode, expected_overlap):
    """The first cell moves between the next two, the second stays, and the others leave the map."""
    values, flow = jnp.array([[[2.0], [8], [5], [9]]]), jnp.array([[[1.5, 0], [0, 0], [-3, 0], [0, 1]]])
    result = splat(values, flow, jnp.array([[1, 0.25, 1, 1]]), mode)
    assert_allclose(result[0, :, 0], [0, expected_overlap, 1 if mode == "sum" else 2, 0], rtol=1e-6)
