import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxtrack.ops.coordinates import is_in_bounds, rescale, to_cells, to_pixels
from jaxtrack.ops.correlation import local_correlation, soft_argmax, unit
from jaxtrack.ops.resizing import avg_pool_2x, space_to_depth, upsample_2x
from jaxtrack.ops.sampling import sample

IMAGE = np.random.default_rng(0).normal(size=(10, 14, 3)).astype(np.float32)


def sample_with_opencv(image, xy, border):
    """Sample bilinearly. OpenCV is exact for positions that are multiples of 1/32."""
    return cv2.remap(image, np.float32(xy), None, cv2.INTER_LINEAR, borderMode=border)


def test_rescaling_keeps_the_outer_edges():
    xy = np.array([[-0.5, -0.5], [99.5, 49.5], [0, 0]])
    assert_allclose(rescale(xy, (50, 100), (200, 200)), [[-0.5, -0.5], [199.5, 199.5], [0.5, 1.5]])


def test_a_cell_is_at_the_center_of_its_pixels():
    assert_allclose(to_pixels(np.array([0.0, 2.0]), 4), [1.5, 9.5])
    assert_allclose(to_cells(np.array([1.5, 9.5]), 4), [0, 2])


def test_the_bounds_are_half_a_pixel_beyond_the_outer_pixel_centers():
    xy = np.array([[-0.5, 0], [-0.51, 0], [19.5, 9.5], [9.5, 19.5]])
    assert is_in_bounds(xy, (10, 20)).tolist() == [True, False, True, False]


def test_sampling_equals_opencv_within_and_beyond_the_map():
    xy = np.random.default_rng(1).integers(-100, 550, (6, 50, 2)) / 32
    expected = sample_with_opencv(IMAGE, xy, cv2.BORDER_REPLICATE)
    assert_allclose(sample(jnp.array(IMAGE), jnp.array(xy)), expected, atol=1e-5)


@pytest.mark.parametrize("xy", [(5.25, 4.5), (0.75, 8.125), (-1.5, -0.25), (40.0, 3.0)])
def test_local_correlation_is_the_product_with_sampled_features(xy):
    templates = np.random.default_rng(2).normal(size=(1, 2, 3)).astype(np.float32)
    patch_xy = xy + np.stack(np.meshgrid(np.arange(-2, 3), np.arange(-2, 3)), -1)
    patch = sample_with_opencv(IMAGE, patch_xy, cv2.BORDER_CONSTANT)
    center = sample_with_opencv(IMAGE, [[xy]], cv2.BORDER_REPLICATE)[0]
    expected = patch @ np.concatenate([templates[0], center / np.linalg.norm(center)]).T
    actual = local_correlation(jnp.array(IMAGE), jnp.array(templates), jnp.array([xy]), 2)
    assert_allclose(actual[0], expected, atol=1e-5)


def test_soft_argmax_returns_xy_relative_to_the_center():
    logits = jnp.zeros((1, 5, 5, 2)).at[0, 0, 3, 0].set(50).at[0, 4, :2, 1].set(50)
    assert_allclose(soft_argmax(logits), [[[1, -2], [-1.5, 2]]], atol=1e-6)


def test_unit_vectors():
    assert_allclose(unit(jnp.array([[3.0, 4.0], [0.0, 0.0]])), [[0.6, 0.8], [0, 0]], atol=1e-6)


def test_resizing_equals_opencv():
    maps = jnp.array(IMAGE[None])
    assert_allclose(avg_pool_2x(maps)[0], cv2.resize(IMAGE, (7, 5), interpolation=cv2.INTER_AREA), atol=1e-6)
    assert_allclose(upsample_2x(maps)[0], cv2.resize(IMAGE, (28, 20)), atol=1e-6)
    assert_array_equal(space_to_depth(maps, 2)[0, 1, 3], IMAGE[2:4, 6:8].ravel())
