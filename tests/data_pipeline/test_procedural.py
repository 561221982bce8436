import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_pipeline.procedural import Procedural, camera, geometry, shading, textures
from data_pipeline.procedural.random_sampler import RandomSampler
from data_pipeline.procedural.scene import sample_scene
from jaxtrack import InputError
from jaxtrack.ops.coordinates import is_in_bounds

SOURCE = Procedural(
    frames=6,
    size=(128, 160),
    points=256,
    speed=(1.0, 3.0),
    skips=0.0,
    textures=8,
    slender=0.5,
    translucent=0.2,
    upscaled=0.3,
)


@pytest.fixture(scope="module")
def batch():
    return jax.device_get(SOURCE.generate_batch(0, 0, range(12)))


def create_sampler(seed=0):
    return RandomSampler(jnp.array(np.random.default_rng(seed).random(8192, np.float32)))


def test_clip_depends_only_on_seed_step_and_index(batch):
    for full_batch, sub_batch in zip(batch[:5], next(SOURCE.batches(0, 0, [7, 2]))[:5], strict=True):
        assert_array_equal(sub_batch, full_batch[[7, 2]])
    later = SOURCE.batches(0, 4, [1])
    next(later)
    assert_array_equal(next(later).frames[0], SOURCE.clip(0, 5, 1).frames)
    frame_bytes = {
        np.asarray(SOURCE.clip(*key).frames).tobytes() for key in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    }
    assert len(frame_bytes) == 4


def test_labels_agree_with_lucas_kanade(batch):
    errors, steps = [], []
    for frames, xy, visible in zip(*batch[:3], strict=True):
        for t in range(5):
            a, b = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[t : t + 2])
            predicted = cv2.calcOpticalFlowPyrLK(a, b, xy[t].copy(), None, winSize=(9, 9))[0]
            back = cv2.calcOpticalFlowPyrLK(b, a, predicted, None, winSize=(9, 9))[0]
            is_consistent = (
                np.linalg.norm(back - xy[t], axis=1) < 0.1
            )  # A forward-backward check, without the labels.
            step = np.linalg.norm(xy[t + 1] - xy[t], axis=1)
            usable = visible[t] & visible[t + 1] & is_consistent & (step > 1)
            errors += list(predicted[usable] - xy[t + 1, usable])
            steps += list(step[usable])
    assert len(errors) > 1000
    assert np.median(steps) > 2
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.5
    assert np.abs(np.median(errors, 0)).max() < 0.05


def test_visible_points_keep_their_color_and_occluded_points_do_not(batch):
    changes = {True: [], False: []}
    for frames, xy, visible in zip(*batch[:3], strict=True):
        first, last = (
            cv2.remap(frames[t], xy[None, t], None, cv2.INTER_LINEAR)[0].astype(int) for t in (0, -1)
        )
        for is_visible in changes:
            mask = visible[0] & is_in_bounds(xy[-1], SOURCE.size) & (visible[-1] == is_visible)
            changes[is_visible] += list(np.abs(first - last).mean(1)[mask])
    assert len(changes[False]) > 100
    assert np.median(changes[False]) > 3 * np.median(changes[True])


def test_queries_are_visible_and_tracks_exit_and_reappear(batch):
    assert np.take_along_axis(batch.visible & batch.labelled, batch.query_frame[:, None], 1).all()
    assert np.isfinite(batch.xy).all()
    outside = ~is_in_bounds(batch.xy, SOURCE.size)
    assert outside.any()
    assert not (outside & batch.visible).any()
    assert (batch.visible[:, 0] & ~batch.visible[:, 2] & batch.visible[:, -1]).any()


def test_projection_inverts_ray_casting_through_the_deformation():
    @jax.jit
    def trace_and_project(uniform_values, position):
        solids = sample_scene(RandomSampler(uniform_values), jnp.zeros(1), (2.8, 9.0), 0.6, 0.0).solids
        frame = jnp.zeros(1, int)
        hit = geometry.trace_rays(solids, frame, position)
        selected = solids.select(hit.solid, frame)
        point = geometry.compute_surface(selected, position, hit.depth)[1]
        return geometry.project_point(selected, point)[0], geometry.compute_ripple(selected, position)

    position = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 500)).astype(np.float32)
    for seed in range(5):
        back, ripple = trace_and_project(create_sampler(seed).uniform_values, position)
        assert np.abs(ripple).max() > 1e-3
        assert_allclose(back, position, atol=2e-5)  # 0.01 px at a focal length of 500.


@pytest.mark.parametrize(
    ("roundness", "direction", "depth"),
    [
        ((0, 0, 0), (0.2, 0.2, 1), 4),  # Hits a cube's face near its corner.
        ((1, 1, 1), (0.2, 0.2, 1), np.inf),  # The same ray misses a sphere.
        ((1, 1, 1), (0.1, 0, 1), (5 - np.sqrt(0.76)) / 1.01),
        ((1, 0, 1), (0, 0.2, 1), 4),
        ((0, 0, 0), (0, 0, -1), np.inf),
    ],
)
def test_ray_intersection_matches_analytic_depth(roundness, direction, depth):
    eye, zeros = jnp.eye(3), jnp.zeros
    solid = geometry.Solids(
        jnp.array([0.0, 0, 5]),
        eye,
        eye,
        jnp.float32(roundness),
        zeros((4, 3)),
        jnp.array(99.0),
        zeros((2, 5)),
    )
    assert geometry.intersect_ray(solid, zeros(3), jnp.float32(direction), jnp.array(False)) == pytest.approx(
        depth
    )


def test_blur_preserves_centroid():
    dot = jnp.zeros((3, 1, 33, 33)).at[:, 0, 16, 16].set(1)
    for seed in range(4):
        blurred = camera.apply_blur(
            create_sampler(seed), jnp.zeros(1), dot, jnp.full((2, 1, 33, 33), 9.0), jnp.ones((1, 33, 33))
        )[0, 0]
        assert blurred.max() < 0.9
        assert_allclose((np.indices((33, 33)) * blurred).sum((1, 2)), [16, 16], atol=1e-3)


def test_mipmap_levels_average_texels():
    atlas = textures.build_atlas(8, 0, True)
    image = np.asarray(atlas[5, : 512 * 512]).view(np.uint8).reshape(512, 512, 4)[..., :3]
    for side in (1, 4, 16):
        u, v = jnp.array([160 + side / 2]), jnp.array([-(96 + side / 2)])
        color = textures.sample_atlas(atlas, jnp.array([5]), u, v, jnp.array([float(side)]))
        assert_allclose(255 * color[:, 0], image[96 : 96 + side, 160 : 160 + side].mean((0, 1)), atol=1)


@pytest.mark.parametrize(
    "setting",
    [{"frames": 0}, {"size": (100, 100)}, {"speed": (2.0, 1.0)}, {"distance": (0.0, 1.0)}, {"upscaled": 1.5}],
)
def test_invalid_setting_is_reported(setting):
    with pytest.raises(InputError, match=f"data.{next(iter(setting))}"):
        Procedural(**setting)


def test_textures_are_cropped_from_the_images_of_a_directory(tmp_path):
    with pytest.raises(InputError, match=r"data\.texture_directory must hold"):
        textures.build_atlas(8, 0, False, str(tmp_path))
    cv2.imwrite(str(tmp_path / "red.PNG"), np.full((40, 60, 3), (0, 0, 200), np.uint8))
    atlas = textures.build_atlas(8, 0, False, str(tmp_path))
    assert (np.asarray(atlas[4:]).view(np.uint8).reshape(-1, 4)[:, :3] == (200, 0, 0)).all()


def test_a_translucent_layer_keeps_part_of_the_contrast_behind_it():
    atlas, times = textures.build_atlas(8, 0, False), jnp.zeros(1)
    black, white = (
        shading.add_translucent_layer(create_sampler(), atlas, times, jnp.full((3, 1, 256, 256), level), 1.0)
        for level in (0.0, 1.0)
    )
    assert 1 - shading.MAX_OPACITY <= (white - black).min() < 0.9
