"""Corrections keep the points and keyframes of the previous result, and never mix incompatible tracks."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import IndependentShiftModel, make_shift_clip

from jaxtrack import DamagedError, InputError, Tracker, Tracks, grid_queries, read_queries
from jaxtrack.io.queries import Queries
from jaxtrack.io.video import ArrayVideo
from jaxtrack.io.video.writer import write_video

CLIP, SHIFTS = make_shift_clip(40)
MODEL = IndependentShiftModel(span=1, stride=1)
TRACKER = Tracker(MODEL, MODEL.init(None))
NOSE, TAIL = ("nose", 0, 1, 1), ("tail", 5, 2, 2)
A, B, C, D = [0, 1, 1], [3, 2, 2], [0, 3, 3], [7, 4, 4]


def make_queries(*rows):
    return Queries(np.float32([row[1:] for row in rows]), tuple(row[0] for row in rows))


def assert_equals_fresh_result(tracks, queries, tracker=TRACKER):
    expected = tracker.track(CLIP, queries)
    for name in ("names", "queries", "query_point", "xy", "visible", "confidence"):
        assert_array_equal(getattr(tracks, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], [NOSE, TAIL]),
        ([("tail", 20, 3, 3)], [NOSE, TAIL, ("tail", 20, 3, 3)]),
        ([("nose", 0, 4, 4)], [("nose", 0, 4, 4), TAIL]),
        ([("ear", 9, 4, 4), TAIL], [NOSE, TAIL, ("ear", 9, 4, 4)]),
        ([TAIL, ("nose", 9, 4, 4), NOSE], [TAIL, ("nose", 9, 4, 4), NOSE]),
        ([("snout", 0, 1, 1), TAIL], [("snout", 0, 1, 1), TAIL]),
    ],
    ids=["none", "added keyframe", "replaced keyframe", "added point", "whole file", "renamed"],
)
def test_named_rows_are_merged_into_the_previous_keyframes(rows, expected):
    previous = TRACKER.track(CLIP, make_queries(NOSE, TAIL))
    tracks = TRACKER.track(CLIP, make_queries(*rows) if rows else None, previous=previous)
    assert_equals_fresh_result(tracks, make_queries(*expected))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([D], [A, B, C, D]),
        ([A, D], [A, B, C, D]),
        ([C], [A, B, C]),
        ([A, C, D], [A, B, C, D]),
        ([A, B, C, D], [A, B, C, D]),
        ([D, A, B, C], [D, A, B, C]),
        ([A, D, C], [A, D, C]),
        ([A, [3, 5, 5], C], [A, [3, 5, 5], C]),
    ],
    ids=["new", "subset and new", "subset", "removed and new", "appended", "inserted", "retimed", "moved"],
)
def test_an_unnamed_row_replaces_a_point_only_in_the_whole_edited_file(rows, expected):
    tracks = TRACKER.track(CLIP, rows, previous=TRACKER.track(CLIP, [A, B, C]))
    assert_equals_fresh_result(tracks, expected)


@pytest.mark.parametrize("name", ["0", "1"])
def test_a_numbered_point_is_corrected_by_its_name(name, tmp_path):
    (tmp_path / "new.csv").write_text(f"t,x,y,name\n7,4,4,{name}\n")
    tracks = TRACKER.track(CLIP, read_queries(tmp_path / "new.csv"), previous=TRACKER.track(CLIP, [A, B]))
    assert_equals_fresh_result(tracks, make_queries(("0", *A), ("1", *B), (name, *D)))


def test_drop_missing_keeps_only_the_queries():
    previous = TRACKER.track(CLIP, make_queries(NOSE, TAIL, ("tail", 20, 3, 3)))
    tracks = TRACKER.track(CLIP, make_queries(TAIL), previous=previous, drop_missing=True)
    assert_equals_fresh_result(tracks, make_queries(TAIL))
    for options in ({}, {"previous": previous, "drop_missing": True}):
        with pytest.raises(InputError, match="queries are required"):
            TRACKER.track(CLIP, **options)


def test_a_range_never_drops_a_keyframe_and_the_crop_is_inherited():
    previous = TRACKER.track(CLIP, make_queries(NOSE, TAIL), end=20, crop=(1, 1, 6, 6))
    with pytest.raises(InputError, match=r"can't be kept.*'nose'.*--drop-missing"):
        TRACKER.track(CLIP, make_queries(TAIL), previous=previous, start=3)
    with pytest.raises(InputError, match="other settings: crop"):
        TRACKER.track(CLIP, previous=previous, crop=(0, 0, 8, 8))
    extended = TRACKER.track(CLIP, previous=previous)
    assert_allclose(extended.xy[:, 0], 1 + (SHIFTS - SHIFTS[0]) * 6 / 8, atol=1e-3)
    with pytest.raises(InputError, match="another video: frame 39"):
        TRACKER.track(CLIP[[*range(39), 0]], previous=extended)


def test_refilled_tracks_are_corrected_without_changing_the_other_points():
    previous = TRACKER.track(CLIP, grid_queries(2, 8, 8), refill=2)
    assert len(previous.names) > 4
    tracks = TRACKER.track(CLIP, make_queries(("1", 30, 4, 4)), previous=previous)
    assert tracks.names == previous.names and tracks.xy[30, 1].tolist() == [4, 4]
    assert_array_equal(np.delete(tracks.xy, 1, 1), np.delete(previous.xy, 1, 1))


def test_other_weights_or_fields_track_every_keyframe_again():
    previous = TRACKER.track(CLIP, make_queries(NOSE, TAIL))
    retrained = Tracker(MODEL, {"gain": np.float32(2)})
    with pytest.warns(UserWarning, match="other weights"):
        tracks = retrained.track(CLIP, make_queries(TAIL), previous=previous)
    assert_equals_fresh_result(tracks, make_queries(NOSE, TAIL), retrained)

    settings = {key: value for key, value in previous.settings.items() if key != "span"}
    with pytest.warns(UserWarning, match=r"other settings \(span\)"):
        tracks = TRACKER.track(CLIP, previous=dataclasses.replace(tracks, settings=settings))
    assert_equals_fresh_result(tracks, make_queries(NOSE, TAIL))


def test_partial_tracks_are_completed_on_the_repaired_video():
    truncated, queries = ArrayVideo(CLIP[:20]), make_queries(NOSE, ("nose", 30, 2, 2), TAIL)
    truncated.decode_error = DamagedError(Path("clip.mp4"), 20)
    with pytest.raises(DamagedError) as raised:
        TRACKER.track(truncated, queries)
    with pytest.warns(UserWarning, match="partial"):
        assert_equals_fresh_result(TRACKER.track(CLIP, previous=raised.value.tracks), queries)


def test_released_file_is_accepted_unless_the_timestamps_differ(tmp_path):
    previous = Tracks.load(Path(__file__).parents[1] / "io/format-1.npz")
    frames = np.zeros((3, 48, 64, 3), np.uint8)
    write_video(tmp_path / "same.mp4", frames, previous.times)
    write_video(tmp_path / "other.mp4", frames)
    with pytest.warns(UserWarning, match="tracked again"):
        tracks = TRACKER.track(tmp_path / "same.mp4", previous=previous)
    assert tracks.names == previous.names and tracks.xy[2].tolist() == [[1.5, 2], [31, 5]]
    with pytest.raises(InputError, match="frame times differ"):
        TRACKER.track(tmp_path / "other.mp4", previous=previous)


def test_tracks_that_predate_a_model_field_are_reused(tracker):
    previous = tracker.track(CLIP[:2], make_queries(NOSE))
    settings = {key: value for key, value in previous.settings.items() if key != "neighbor_attention"}
    previous.xy[1] = 77  # Tracking again would replace this marker.
    tracks = tracker.track(CLIP[:2], previous=dataclasses.replace(previous, settings=settings))
    assert tracks.xy[1].tolist() == [[77, 77]]
