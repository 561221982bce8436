"""The shipped weights, with default settings, on clips whose ground ground_truth is known from geometry."""

import cv2
import jax
import numpy as np
import pytest
from support import ROOT

import jaxtrack
from data_pipeline.slide import generate_noise_image, slide, slide_truth
from jaxtrack.ops.coordinates import is_in_bounds
from jaxtrack.weights.catalog import find_weights


@pytest.fixture(scope="module")
def default_tracker():
    return jaxtrack.load()


def test_the_weights_are_at_most_15_megabytes():
    assert find_weights("compact").stat().st_size <= 15e6


def test_the_shipped_weights_load_the_same_by_name_and_by_path(default_tracker):
    by_path = jaxtrack.load(find_weights("compact"))
    assert by_path.settings == default_tracker.settings
    jax.tree.map(np.testing.assert_array_equal, by_path.params, default_tracker.params)


def test_a_sliding_texture_is_tracked_within_a_pixel(default_tracker):
    queries = jaxtrack.grid_queries(16, 240, 320).txy
    tracks, ground_truth = default_tracker.track(slide(24, 240, 320), queries), slide_truth(queries, 24)
    assert np.linalg.norm(tracks.xy - ground_truth, axis=-1)[is_in_bounds(ground_truth, (240, 320))].max() < 1
    assert tracks.visible[is_in_bounds(ground_truth, (240, 320), margin=-2.0)].all()


def test_a_point_outside_the_frame_is_invisible_and_keeps_its_velocity(default_tracker):
    queries = [[0, 305, 100], [0, 150, 232]]
    tracks, ground_truth = default_tracker.track(slide(24, 240, 320), queries), slide_truth(queries, 24)
    assert not tracks.visible[~is_in_bounds(ground_truth, (240, 320), margin=1.0)].any()
    assert (np.linalg.norm(tracks.xy[-1] - ground_truth[-1], axis=-1) < 6).all()


def test_a_point_is_redetected_at_a_new_position_after_an_occlusion(default_tracker):
    image, occluder = generate_noise_image(240, 420), generate_noise_image(240, 320, seed=1)
    clip = np.stack([image[:, 100:]] * 3 + [occluder] * 10 + [image[:, :320]] * 4)
    queries = np.array([[0, x, y] for x in (40, 120, 190) for y in (50, 120, 200)])
    tracks = default_tracker.track(clip, queries)
    assert not tracks.visible[3:13].any()
    assert tracks.visible[-1].all()
    assert np.abs(tracks.xy[-1] - queries[:, 1:] - (100, 0)).max() < 1


def test_an_offscreen_point_moves_with_the_camera_and_is_visible_when_it_returns(tracker):
    panorama, offsets = (
        generate_noise_image(128, 320),
        np.rint(130 * np.sin(np.linspace(0, np.pi, 21)) ** 2).astype(int),
    )
    clip, queries = (
        np.stack([panorama[:, offset : offset + 160] for offset in offsets]),
        [[0, 30, 40], [0, 60, 90]],
    )
    ground_truth = np.array(queries)[:, 1:] - offsets[:, None, None] * (1.0, 0)
    tracks = tracker.track(clip, queries)
    assert np.linalg.norm(tracks.xy - ground_truth, axis=-1).max() < 10
    assert tracks.visible[is_in_bounds(ground_truth, (128, 160), margin=-2.0)].all()


def test_zoom_and_rotation_are_tracked(default_tracker):
    image, queries = (
        generate_noise_image(240, 320),
        np.array([[0, x, y] for x in (120, 160, 200) for y in (90, 150)]),
    )
    warps = [cv2.getRotationMatrix2D((160, 120), 2.0 * t, 1.02**t) for t in range(20)]
    clip = np.stack(
        [cv2.warpAffine(image, warp, (320, 240), borderMode=cv2.BORDER_REFLECT) for warp in warps]
    )
    ground_truth = np.stack([queries[:, 1:] @ warp[:, :2].T + warp[:, 2] for warp in warps])
    assert np.linalg.norm(default_tracker.track(clip, queries).xy - ground_truth, axis=-1).max() < 1.5


def test_bfloat16_keeps_subpixel_accuracy():
    queries = [[0, 280.7, 200.3], [0, 40, 30]]
    tracks = jaxtrack.load(precision="bfloat16").track(slide(6, 240, 320), queries)
    assert tracks.settings["precision"] == "bfloat16"
    assert np.abs(tracks.xy - slide_truth(queries, 6)).max() < 0.5


@pytest.mark.parametrize(
    ("patterns", "min_average_jaccard"),
    [
        (["tapvid/dev/*_judo", "tapvid/dev/*_scooter_black"], 65),
        pytest.param(["tapvid/dev/*"], 62.3, marks=pytest.mark.slow),
        pytest.param(["long/*"], 39.5, marks=pytest.mark.slow),
    ],
)
def test_accuracy_on_real_clips(default_tracker, patterns, min_average_jaccard, monkeypatch):
    root = ROOT.parent / "shared" / "real"
    if not root.is_dir():
        pytest.skip(f"the labeled real clips are not in {root}")
    monkeypatch.syspath_prepend(root)
    import score

    def track(video, queries):
        tracks = default_tracker.with_options(backward=False).track(video, queries)
        return tracks.xy, tracks.visible

    scores = [score.score_clip(clip, track)["AJ"] for pattern in patterns for clip in root.glob(pattern)]
    assert np.mean(scores) >= min_average_jaccard
