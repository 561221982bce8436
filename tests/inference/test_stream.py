"""`Stream` with the default model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from data_pipeline.slide import slide
from jaxtrack import InputError

CLIP = slide(15)
XY = [[30, 40], [64.5, 50.25]]


@pytest.mark.parametrize("frames_per_push", [1, 7])
def test_a_stream_equals_track(tracker, frames_per_push):
    expected = tracker.track(CLIP, np.insert(XY, 0, 0, axis=1))
    stream = tracker.stream()
    assert stream.add(XY).tolist() == [0, 1]
    assert stream.delay == 0
    for start in range(0, 15, frames_per_push):
        result = stream.push(CLIP[start] if frames_per_push == 1 else CLIP[start : start + frames_per_push])
        assert result.frames.tolist() == list(range(15))[start : start + frames_per_push]
        for name in ("xy", "visible", "confidence"):
            assert_array_equal(getattr(result, name), getattr(expected, name)[result.frames])
    assert stream.close().xy.shape == (0, 2, 2)


def test_adding_and_removing_points_leaves_the_others_unchanged(tracker):
    expected = tracker.track(CLIP, [[0, *XY[0]], [0, *XY[1]], [5, 80, 20], [10, 15, 60]]).xy
    stream, buffer = tracker.stream(), np.empty_like(CLIP[0])
    stream.add(XY)
    for t, buffer[:] in enumerate(CLIP):  # The buffer is reused, as a camera driver would.
        if t == 5:
            stream.add([80, 20])
        if t == 10:
            stream.remove(0)
            stream.add([[15, 60]])
        result = stream.push(buffer)
        assert result.ids.tolist() == ([0, 1] if t < 5 else [0, 1, 2] if t < 10 else [1, 2, 3])
        assert_array_equal(result.xy[0], expected[t, result.ids])


def test_refused_call_leaves_the_stream_unchanged(tracker):
    stream = tracker.stream()
    stream.add(XY)
    stream.push(CLIP[0])
    for call, message in [
        (lambda: stream.add([[10, 120]]), "swapped"),
        (lambda: stream.add([[np.nan, 1]]), "finite"),
        (lambda: stream.add([[0, 1, 2]]), r"\(x, y\)"),
        (lambda: stream.add([[0, 1], [2]]), r"\(x, y\)"),
        (lambda: stream.add(pd.DataFrame({"u": [1], "v": [2]})), "named columns"),
        (lambda: stream.add([[1, 1]], frames=0), "from the next, 1"),
        (lambda: stream.correct([0, 1], [[5, 5], [500, 5]]), "id 1 .*outside the frame"),
        (lambda: stream.correct(1, [np.inf, 5]), "id 1 must be finite"),
        (lambda: stream.push([CLIP[1], CLIP[2, :50]]), "same shape"),
        (lambda: stream.push(None), "uint8"),
        (lambda: stream.remove([0, 5]), "no point with id 5"),
        (lambda: stream.remove([True, False]), "integers"),
        (lambda: stream.push(CLIP[1, :50]), "50 high"),
        (lambda: stream.push(CLIP[1] / 255), "uint8"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert_array_equal(stream.push(CLIP[1]).xy[0], tracker.track(CLIP[:2], np.insert(XY, 0, 0, axis=1)).xy[1])


def test_a_point_outside_the_first_frame_can_be_removed(tracker):
    stream = tracker.stream()
    stream.add([[5, 5], [500, 5]])
    with pytest.raises(InputError, match="id 1"):
        stream.push(CLIP[0])
    stream.remove({1})
    assert stream.push(CLIP[0]).xy.tolist() == [[[5, 5]]]


def test_points_outside_the_first_frame_raise_once_and_the_stream_continues(tracker):
    stream = tracker.stream([[0, *XY[0]], [0, 500, 5], [9, 5, -20], [0, 5, 5]])
    stream.correct([0, 3], [[300, 300], XY[1]])
    with pytest.raises(InputError, match=r"id 1 .*ids 0, 1, 2\)"):
        stream.push(CLIP[0])
    result = stream.push(CLIP[:3])
    assert result.ids.tolist() == [0, 3]
    assert_array_equal(result.xy, tracker.track(CLIP[:3], np.insert(XY, 0, 0, axis=1)).xy)
    stream.correct(1, [50, 5])
    stream.add(pd.DataFrame({"y": [10], "x": [70]}))
    result = stream.push(CLIP[3])
    assert (result.ids.tolist(), result.xy[0, [1, 3]].tolist()) == ([0, 1, 3, 4], [[50, 5], [70, 10]])


def test_empty_and_closed_streams(tracker):
    assert tracker.stream().close().xy.shape == (0, 0, 2)
    stream = tracker.stream()
    assert stream.push(CLIP[:2]).xy.shape == (2, 0, 2)
    stream.close()
    with pytest.raises(InputError, match="closed"):
        stream.push(CLIP[2])
