"""Homography estimation on the shipped encoder's features of images warped by known homographies."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_pipeline.slide import generate_noise_image
from jaxtrack.ops.correlation import argmax_2d
from jaxtrack.ops.motion import apply_homography
from jaxtrack.ops.trees import frames_of

SIZE = (192, 256)
IMAGE, OTHER_IMAGE = generate_noise_image(*SIZE), generate_noise_image(*SIZE, seed=1)
POSITIONS = np.array([[10, 10], [245, 20], [128, 96], [30, 180], [250, 185]], np.float32)


@pytest.fixture(scope="module")
def map_positions(tracker):
    @jax.jit
    def estimate_positions(params, frames):
        features = tracker.model.encode(params, frames)
        *_, homographies = tracker.model.link(features, frames_of(features, slice(1)))
        return apply_homography(homographies[1], jnp.asarray(POSITIONS), SIZE)

    return lambda next_image: estimate_positions(tracker.params, np.stack([IMAGE, next_image]))


@pytest.mark.parametrize(
    "warp",
    [
        [[1, 0, 41.3], [0, 1, -17.6], [0, 0, 1]],
        [*cv2.getRotationMatrix2D((100, 90), 6, 1.08), [0, 0, 1]],
        [[1.02, 0.01, -20], [0.02, 1.01, 3], [2e-4, -1e-4, 1]],
    ],
)
def test_a_homography_is_recovered_although_a_quarter_of_the_image_is_static(map_positions, warp):
    next_image = cv2.warpPerspective(IMAGE, np.array(warp, float), SIZE[::-1])
    next_image[48:144, 64:192] = IMAGE[48:144, 64:192]
    assert_allclose(
        map_positions(next_image),
        cv2.perspectiveTransform(POSITIONS[None], np.array(warp, float))[0],
        atol=1.5,
    )


@pytest.mark.parametrize("next_image", [IMAGE, OTHER_IMAGE, 0 * OTHER_IMAGE])
def test_a_repeated_frame_a_cut_and_a_black_frame_give_the_identity(map_positions, next_image):
    assert_allclose(map_positions(next_image), POSITIONS, atol=0.01)


def test_positions_beyond_the_horizon_of_a_homography_stay_finite():
    homography, far_xy = jnp.eye(3).at[2, 0].set(-1.0), jnp.array([[287.5, 95.5], [1e6, -1e6]])
    assert jnp.abs(apply_homography(homography, far_xy, SIZE) - far_xy).max() < 320


def test_argmax_2d_matches_numpy():
    scores = np.random.default_rng(0).normal(size=(50, 7, 9)).astype(np.float32)
    cell, max_scores = argmax_2d(jnp.asarray(scores))
    assert_array_equal(cell[:, 1] * 9 + cell[:, 0], scores.reshape(50, -1).argmax(1))
    assert_array_equal(max_scores, scores.max((1, 2)))
