"""Points from dense models, and flow from any model, with models whose outputs are known exactly."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import DenseShiftModel, ShiftModel, make_shift_clip

from data_pipeline.slide import slide
from jaxtrack import DamagedError, InputError, Tracker
from jaxtrack.io.video import ArrayVideo

CLIP, SHIFTS = make_shift_clip(14)
parametrize_windows = pytest.mark.parametrize(
    "model", [DenseShiftModel(), DenseShiftModel(span=1, stride=1)], ids=["4", "1"]
)


def compute_expected_xy(frames, t, xy):
    return xy + (SHIFTS[frames][:, None] - SHIFTS[t]) * (1 + xy[:, :1] / 10)


@parametrize_windows
def test_queries_on_any_frame_are_tracked_both_ways(model):
    t, xy = np.array([13, 0, 5, 0, 6]), np.array([[1, 2], [6.25, 0], [3, 3], [0, 7], [4.5, 1]])
    tracks = Tracker(model, model.init(None)).track(CLIP, np.column_stack([t, xy]))
    assert_allclose(tracks.xy, compute_expected_xy(np.arange(14), t, xy), atol=1e-3)
    assert tracks.visible.all()


@parametrize_windows
@pytest.mark.parametrize("seed", range(4))
def test_stream_adds_and_removes_points_on_any_frame(model, seed):
    rng, stream = np.random.default_rng(seed), Tracker(model, model.init(None)).stream()
    queries, frames = {}, []
    for t in range(15):
        if queries and rng.random() < 0.3:
            stream.remove(removed_id := rng.choice(list(queries)))
            del queries[removed_id]
        if t < 12 and rng.random() < 0.6:
            start, xy = t + rng.integers(0, 3), rng.uniform(0, 7, (1, 2))
            queries[stream.add(xy, start)[0]] = start, xy
        result = stream.push(CLIP[t]) if t < 14 else stream.close()
        frames += result.frames.tolist()
        assert len(frames) >= min(t + 1, 14) - stream.delay
        assert result.ids.tolist() == list(queries)
        for column, (start, xy) in enumerate(queries.values()):
            expected = compute_expected_xy(np.maximum(result.frames, start), [start], xy)[:, 0]
            assert_allclose(result.xy[:, column], expected, atol=1e-3)
            assert (result.visible[:, column] == (result.frames >= start)).all()
    assert frames == list(range(14))


@pytest.mark.parametrize("options", [{}, {"backward": False}])
@pytest.mark.parametrize(("model", "growth"), [(DenseShiftModel(), 0.1), (ShiftModel(), 0)])
def test_flow_yields_every_frame_once_in_video_pixels(model, growth, options):
    fields = list(Tracker(model, model.init(None), **options).flow(CLIP[:, :4].repeat(2, 2), reference=9))
    assert [field.frame for field in fields] == [*range(9, 14), *range(8, -1, -1)]
    gain = 1 + growth * (np.arange(16) / 2 - 0.25).clip(0, 7)
    for frame, flow, visible, _ in fields:
        expected = (SHIFTS[frame] - SHIFTS[9]) * (2, 0.5) * gain[:, None] * np.ones((4, 1, 1))
        assert_allclose(flow, expected, atol=1e-3)
        assert visible.all()


def test_flow_with_the_default_model(tracker):
    for frame, flow, visible, _ in tracker.flow(slide(4), reference=1):
        assert flow.shape == (96, 128, 2)
        assert abs(flow - np.array([2, 1]) * (frame - 1))[12:-12, 12:-12].max() < 0.5
        assert visible[12:-12, 12:-12].all()


@pytest.mark.parametrize("model", [DenseShiftModel(), ShiftModel()], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("reference", "expected_frames"), [(None, [3, 4, 5, 6, 7, 8]), (6, [6, 7, 8, 5, 4, 3])]
)
def test_flow_of_a_range_and_a_crop_keeps_the_video_coordinates(model, reference, expected_frames):
    tracker, crop_index = Tracker(model, model.init(None)), np.s_[20:28, 10:18]
    padded_clip = np.pad(CLIP, ((0, 0), (20, 3), (10, 5), (0, 0)))
    fields = list(tracker.flow(padded_clip, reference, start=3, end=9, crop=(10, 20, 8, 8)))
    assert [field.frame for field in fields] == expected_frames
    is_outside = np.ones((31, 23), bool)
    is_outside[crop_index] = False
    for field, expected in zip(fields, tracker.flow(CLIP[3:9], expected_frames[0] - 3), strict=True):
        assert_allclose(field.flow[crop_index], expected.flow, atol=1e-4)
        assert_array_equal(field.confidence[crop_index], expected.confidence)
        assert_array_equal(field.visible, ~is_outside)
        assert np.isnan(field.flow[is_outside]).all() and not field.confidence[is_outside].any()


def test_flow_of_a_truncated_video_needs_an_end_before_the_error():
    video, tracker = ArrayVideo(CLIP), Tracker(ShiftModel(), ShiftModel().init(None))
    video.decode_error = DamagedError(Path("clip.mp4"), len(CLIP))
    with pytest.raises(DamagedError):
        tracker.flow(video)
    assert [field.frame for field in tracker.flow(video, end=3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": 4}, "no frame 4"),
        ({"reference": 0, "start": 1, "end": 3}, "1 to 2, got 0"),
        ({"start": 2, "end": 2}, "end must be greater than start"),
        ({"crop": (0, 0, 500, 8)}, "crop .* within the frame"),
        ({"spacing": 0}, "spacing must be positive, got 0"),
    ],
)
def test_invalid_flow_arguments_are_refused_before_iteration(tracker, arguments, message):
    with pytest.raises(InputError, match=message):
        tracker.flow(slide(4), **arguments)
