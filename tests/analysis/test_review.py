import numpy as np

from jaxtrack import Tracks
from jaxtrack.analysis.review import format_review


def make_tracks(confidence):
    """Return ten frames of two static points with the given `confidence` [10, 2]."""
    return Tracks(
        xy=np.ones((10, 2, 2), np.float32),
        visible=np.ones((10, 2), bool),
        confidence=confidence,
        queries=np.float32([[0, 1, 1], [0, 1, 1]]),
        query_point=np.int32([0, 1]),
        times=np.arange(10) / 30,
        names=("tail\n", "nose"),
        size=(8, 8),
        model="test",
        settings={},
    )


def test_review_lists_the_longest_range_first():
    confidence = np.ones((10, 2), np.float32)
    confidence[7, 0] = confidence[3:6, 1] = 0.2
    assert format_review(make_tracks(confidence)).splitlines() == [
        "Low confidence (below 0.5) in 2 of 2 points. Longest ranges:",
        '  point "nose", frames 3-5',
        '  point "tail?", frame 7',
        "To correct a point, add a query row with its name and rerun with --previous.",
    ]


def test_review_ignores_untracked_frames():
    confidence = np.ones((10, 2), np.float32)
    confidence[:4] = 0
    review = format_review(make_tracks(confidence))
    assert review == "Tracked 2 points; no confidence inside the frame is below 0.5."
