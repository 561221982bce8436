"""Support points, options and pass plans, with models whose outputs are known exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ShiftModel, SlotCountModel, make_shift_clip

from jaxtrack import InputError, Tracker
from jaxtrack.inference.options import Options
from jaxtrack.inference.schedule import plan_passes, split_segments

CLIP, SHIFTS = make_shift_clip(12)


def create_tracker(model, **options):
    return Tracker(model, model.init(None), **options)


def test_support_grids_match_the_paper():
    support = Options(support_grid=3, local_grid=2).create_support_points(ShiftModel(), (384, 512))
    assert support.grid.tolist() == [[x, y] for y in (8, 192, 376) for x in (8, 256, 504)]
    assert support.offsets.tolist() == [[x * 24.21875, y * 24.21875] for y in (-1, 1) for x in (-1, 1)]
    assert Options(support_grid=1).create_support_points(ShiftModel(), (384, 512)).grid.tolist() == [
        [256, 192]
    ]


@pytest.mark.parametrize(
    ("options", "group_size"),
    [
        ({}, 3),
        ({"support_grid": 3}, 3 + 9),
        ({"support_grid": 3, "local_grid": 2}, 3 * 5 + 9),
        ({"one_at_a_time": True}, 1),
        ({"support_grid": 3, "local_grid": 2, "one_at_a_time": True}, 1 + 4 + 9),
    ],
)
def test_options_determine_the_group_size(options, group_size):
    tracks = create_tracker(SlotCountModel(), **options).track(CLIP, [[0, 1, 1], [5, 2, 2], [2, 3, 3]])
    assert tracks.xy.shape == (12, 3, 2)
    assert tracks.xy[-1, :, 0].tolist() == [group_size] * 3
    assert tracks.xy[0, 1:, 0].tolist() == [group_size] * 2


def test_support_starts_on_the_videos_first_frame_in_both_directions():
    tracks = create_tracker(SlotCountModel(span=12, stride=12), support_grid=2).track(CLIP, [[3, 1, 1]])
    assert tracks.xy[[11, 0], 0, 1].tolist() == [3 + 4 * 0, 8 + 4 * 11]


@pytest.mark.parametrize(("one_at_a_time", "expected_counts"), [(False, [14, 9, 104]), (True, [9, 9, 9])])
def test_stream_adds_and_removes_local_support_with_its_point(one_at_a_time, expected_counts):
    stream = create_tracker(
        SlotCountModel(span=1, stride=1), support_grid=2, local_grid=2, one_at_a_time=one_at_a_time
    ).stream()
    ids, actual_counts = stream.add([[1, 1], [2, 2]]), []
    for change in (list, lambda: stream.remove(ids[0]), lambda: stream.add(np.ones((19, 2)))):
        change()
        actual_counts.append(stream.push(CLIP[:2]).xy[-1, -1, 0])
    assert actual_counts == expected_counts


def test_without_a_backward_pass_a_point_is_hidden_at_its_query_before_it():
    tracks = create_tracker(ShiftModel(), backward=False).track(CLIP, [[9, 1, 2]])
    assert_allclose(tracks.xy[:, 0], (1, 2) + SHIFTS[np.maximum(np.arange(12), 9)] - SHIFTS[9])
    assert tracks.visible[:, 0].tolist() == [False] * 9 + [True] * 3


def test_overwrite_query_can_be_disabled():
    tracks = create_tracker(SlotCountModel(), overwrite_query=False).track(CLIP, [[0, 5, 5]])
    assert tracks.xy[0, 0].tolist() == [1, 0]
    assert tracks.settings["overwrite_query"] is False


def test_windows_before_the_first_query_are_skipped():
    model, frames = ShiftModel(span=8, stride=4), np.array([41, 50])
    segments = split_segments(np.arange(2), frames, range(1000))
    arguments = model, segments, np.zeros((2, 2), np.float32), range(1000)
    plans = plan_passes(*arguments, backward_columns=segments.point, has_support=False)
    assert [plan.frames for plan in plans] == [range(36, 1000), range(55, -1, -1)]
    plans = plan_passes(*arguments, backward_columns=None, has_support=True)
    assert [plan.frames for plan in plans] == [range(1000)]


@pytest.mark.parametrize("frames", [1, 2.5, [3, 4], "soon", np.nan, 1e12])
def test_stream_accepts_only_frames_not_yet_pushed(frames):
    stream = create_tracker(ShiftModel()).stream()
    stream.push(CLIP[:2])
    with pytest.raises(InputError, match="from the next, 2, on"):
        stream.add([[1, 1]], frames)
    assert stream.add([[1, 1]], 2).tolist() == [0]
