"""Clip sampling and augmentation, on frames whose colors encode each pixel's position and frame index."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from data_pipeline.clip_sampling import ClipSampler
from jaxtrack import InputError
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledTracks
from jaxtrack.ops.coordinates import is_in_bounds

HEIGHT, WIDTH, FRAME_COUNT = 48, 64, 12


def create_labeled_video(labeled=True, noise=False, points=300):
    """Create static points on frames with red = 4x, green = 4y and blue = 20 × the frame index."""
    time, y, x = np.mgrid[:FRAME_COUNT, :HEIGHT, :WIDTH]
    frames = np.uint8(np.stack([4 * x, 4 * y, 20 * time], -1))
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=frames.shape, dtype=np.uint8) if noise else frames
    xy = np.tile(np.float32(rng.integers(0, (WIDTH, HEIGHT), (points, 2))), (FRAME_COUNT, 1, 1))
    labeled = np.broadcast_to(labeled, (FRAME_COUNT, points))
    return LabeledTracks("grid", open_video(frames), xy, labeled.copy(), labeled)


def sample_clips(sampler, clip, count=10):
    return [sampler.sample(clip, np.random.default_rng(seed)) for seed in range(count)]


def sample_colors(clip):
    """Return the color at each label, with shape [T, N, 3]."""
    time = np.broadcast_to(np.arange(len(clip.xy))[:, None], clip.visible.shape)
    coordinates = [time, clip.xy[..., 1], clip.xy[..., 0]]
    return np.stack([map_coordinates(clip.frames[..., c], coordinates, float, order=1) for c in range(3)], -1)


@pytest.mark.parametrize("size", [(32, 40), (96, 100), (12, 16)])
def test_labels_match_pixels_under_scale_drift_and_flip(size):
    sampler = ClipSampler(
        frames=5, size=size, points=1, scale=(0.8, 1.6), zoom=0.05, pan=2.0, flip=(0.5, 0.5), padding=2
    )
    clip = create_labeled_video(points=1)
    clip.xy[:] = 30.25, 20.5
    decoded_xy = np.concatenate(
        [
            sample_colors(c)[c.visible & is_in_bounds(c.xy, size, margin=-0.5)][:, :2] / 4
            for c in sample_clips(sampler, clip, 40)
        ]
    )
    assert len(decoded_xy) > 100
    assert abs(decoded_xy - (30.25, 20.5)).max() < 0.3  # A color is rounded twice, each time by up to 1/8 px.
    assert abs(decoded_xy.mean(0) - (30.25, 20.5)).max() < 0.03


def test_unscaled_crop_copies_pixels_and_occludes_points_outside():
    sampler = ClipSampler(frames=6, size=(20, 24), points=50, fit=0.0, pan=4.0, flip=(0.5, 0.5), reach=3.0)
    clips = sample_clips(sampler, create_labeled_video())
    for clip in clips:
        assert_array_equal(clip.xy % 1, 0)
        visible_colors = np.where(clip.visible[..., None], sample_colors(clip)[..., :2], np.nan)[
            :, clip.visible.any(0)
        ]
        assert_array_equal(np.nanmin(visible_colors, 0), np.nanmax(visible_colors, 0))
        assert_array_equal(clip.visible, clip.labelled & is_in_bounds(clip.xy, (20, 24)))
        assert is_in_bounds(clip.xy[clip.labelled], (20, 24), 3.0).all()
    assert any(clip.known_hidden.any() for clip in clips)
    assert len({clip.frames.tobytes() for clip in clips}) == len(clips)


def test_erasing_occludes_covered_points():
    source = create_labeled_video(noise=True)
    settings = {"frames": FRAME_COUNT, "size": (HEIGHT, WIDTH), "points": 300}
    (clip,) = sample_clips(ClipSampler(**settings, erase=1.0, erase_side=(3, 20)), source, 1)
    x, y = clip.xy[0].astype(int).T
    is_unchanged = (clip.frames == np.stack(list(source.video.frames())))[:, y, x].all(-1)
    assert_array_equal(clip.visible, is_unchanged)
    assert clip.visible[0].all() and clip.labelled.all() and 0.5 < is_unchanged.mean() < 0.95


@pytest.mark.parametrize("change", ["colour", "blur"])
def test_color_jitter_and_blur_change_frames_but_not_labels(change):
    settings = {"frames": FRAME_COUNT, "size": (HEIGHT, WIDTH), "points": 300}
    source = create_labeled_video(noise=True)
    (clip,) = sample_clips(ClipSampler(**settings, **{change: 1.0}), source, 1)
    original = np.stack(list(source.video.frames()))
    assert 0.5 < np.corrcoef(clip.frames.ravel(), original.ravel())[0, 1] < 0.99
    assert clip.visible.all() and sorted(clip.xy[-1].tolist()) == sorted(source.xy[0].tolist())


def test_frame_stride_is_constant_in_both_directions():
    clips = sample_clips(
        ClipSampler(frames=4, size=(8, 8), frame_stride=5, reverse=0.5), create_labeled_video(), 40
    )
    steps = {tuple(np.diff(clip.frames[:, 4, 4, 2] / 20)) for clip in clips}
    assert steps == {(step,) * 3 for step in (-3, -2, -1, 1, 2, 3)}


def test_sparse_clips_start_on_a_label_and_contain_another():
    labeled = np.isin(np.arange(FRAME_COUNT), (1, 8, 10))[:, None]
    for clip in sample_clips(
        ClipSampler(frames=5, size=(HEIGHT, WIDTH), points=8, late_queries=0.0), create_labeled_video(labeled)
    ):
        assert (clip.frames[:, 0, 0, 2] // 20).tolist() == [8, 9, 10, 11, 11]
        assert (
            clip.has_visibility_label.all(1).tolist()
            == clip.has_visibility_label.any(1).tolist()
            == [True, False, True, False, False]
        )


def test_labels_beyond_clip_length_give_evenly_spaced_frames():
    labeled = np.isin(np.arange(FRAME_COUNT), (1, 10))[:, None]
    sampler = ClipSampler(frames=4, size=(HEIGHT, WIDTH), points=8, late_queries=0.0, reverse=0.5)
    clips = sample_clips(sampler, create_labeled_video(labeled))
    assert {tuple(clip.frames[:, 0, 0, 2] // 20) for clip in clips} == {(1, 4, 7, 10), (10, 7, 4, 1)}
    assert all(clip.labelled.all(1).tolist() == [True, False, False, True] for clip in clips)


def test_tracks_satisfy_seen_on_and_queries_are_visible():
    source = create_labeled_video(points=FRAME_COUNT)
    source.visible[:] = np.arange(FRAME_COUNT)[:, None] >= np.arange(
        FRAME_COUNT
    )  # Point n appears on frame n.
    source.xy[~source.visible] = np.nan
    settings = {"frames": FRAME_COUNT, "size": (HEIGHT, WIDTH), "points": 10, "seen_on": (0.0, 0.5)}
    (first,), (late,) = (
        sample_clips(ClipSampler(**settings, late_queries=fraction), source, 1) for fraction in (0.0, 1.0)
    )
    assert sorted(first.query_frame[:7]) == list(range(7)) and not first.has_visibility_label[:, 7:].any()
    assert late.visible[late.query_frame[:7], np.arange(7)].all()
    assert late.query_frame.sum() > first.query_frame.sum()
    assert_array_equal(first.known_hidden[:, :7], ~first.visible[:, :7])
    assert_allclose(first.xy[first.known_hidden], 0)


@pytest.mark.parametrize(
    "setting",
    [{"flip": (0.5, 2.0)}, {"scale": (2.0, 1.0)}, {"points": 0}, {"seen_on": (12.0,)}, {"frames": 10**6}],
)
def test_invalid_setting_is_reported(setting):
    with pytest.raises(InputError, match=f"data.{next(iter(setting))}"):
        ClipSampler(**setting)
