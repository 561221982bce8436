"""Keyframes, ranges, crops, checkpoints and refilling, mostly with models whose outputs are known exactly."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    TINY_COMPACT,
    TINY_MODELS,
    DenseShiftModel,
    IndependentShiftModel,
    ShiftModel,
    make_random_params,
    make_shift_clip,
)

from data_pipeline.slide import slide, slide_truth
from jaxtrack import DamagedError, InputError, Tracker, Tracks, grid_queries
from jaxtrack.analysis.review import LowConfidenceRange, find_low_confidence_ranges
from jaxtrack.inference import checkpoint
from jaxtrack.io.queries import Queries
from jaxtrack.io.video import ArrayVideo

CLIP, SHIFTS = make_shift_clip(80)
MODELS = [ShiftModel(), IndependentShiftModel(span=1, stride=1), DenseShiftModel()]
parametrize_model_kinds = pytest.mark.parametrize("model", MODELS, ids=["joint", "independent", "dense"])


def create_tracker(model, **options):
    return Tracker(model, model.init(None), **options)


def make_keyframes(*rows):
    return Queries(np.float32([row[1:] for row in rows]), tuple(row[0] for row in rows))


def compute_expected_xy(t, x, y):
    """At x = 0, the dense model moves a point as the others do."""
    return np.array([x, y]) + SHIFTS - SHIFTS[t]


class RecordingVideo(ArrayVideo):
    """Records the index of every frame that is read, and raises `error` on read number `failing_read`."""

    def __init__(self, array, failing_read=None, error=KeyboardInterrupt):
        super().__init__(array)
        self.read_indices, self.failing_read, self.error = [], failing_read, error

    def describe_source(self):
        return ["constant"]

    def _read_frame(self, index):
        self.read_indices.append(index)
        if len(self.read_indices) == self.failing_read:
            raise self.error
        return super()._read_frame(index)


def assert_predictions_equal(actual, expected):
    for name in ("xy", "visible", "confidence"):
        assert_array_equal(getattr(actual, name)[:], getattr(expected, name)[:])


@parametrize_model_kinds
def test_track_passes_through_its_keyframes_and_follows_the_nearer_one(model):
    tracks = create_tracker(model).track(
        CLIP, make_keyframes(("a", 60, 0, 7), ("b", 5, 0, 3), ("a", 10, 0, 1))
    )
    assert (tracks.names, tracks.query_point.tolist()) == (("a", "b"), [0, 1, 0])
    assert_allclose(tracks.xy[:25, 0], compute_expected_xy(10, 0, 1)[:25], atol=1e-4)
    assert_allclose(tracks.xy[45:, 0], compute_expected_xy(60, 0, 7)[45:], atol=1e-4)
    assert_allclose(tracks.xy[:, 1], compute_expected_xy(5, 0, 3), atol=1e-4)
    assert (tracks.confidence[[10, 60], 0] == 1).all() and tracks.confidence[35, 0] < 0.4


def test_small_differences_are_interpolated_between_keyframes():
    static_clip = np.zeros((11, 8, 8, 3), np.uint8)
    tracks = create_tracker(MODELS[1]).track(static_clip, make_keyframes(("a", 0, 1, 1), ("a", 10, 1.1, 1)))
    assert_allclose(tracks.xy[:, 0, 0], np.linspace(1, 1.1, 11), atol=1e-5)


@parametrize_model_kinds
@pytest.mark.parametrize("backward", [True, False])
def test_new_keyframe_tracks_only_its_segments_with_the_same_result(model, backward):
    tracker, old = (
        create_tracker(model, backward=backward),
        [("a", 20, 0, 1), ("b", 3, 0, 2), ("a", 50, 0, 7)],
    )
    new, video = make_keyframes(old[1], ("a", 30, 0, 4), old[0], old[2]), RecordingVideo(CLIP)
    updated = tracker.track(video, new, previous=tracker.track(CLIP, make_keyframes(*old)))
    assert_array_equal(updated.xy, tracker.track(CLIP, new).xy)
    tracked = video.read_indices[len(CLIP) :]  # An array's frames are first compared with the fingerprint.
    assert min(tracked) >= 20 - model.window and max(tracked) <= 50 + model.window
    with pytest.raises(InputError, match="other settings: backward"):
        tracker.with_options(backward=not backward).track(CLIP, new, previous=tracker.track(CLIP, new))


def test_extending_the_range_without_backward_passes_keeps_the_reused_segments():
    tracker = create_tracker(ShiftModel(), backward=False)
    queries = make_keyframes(("a", 10, 0, 1), ("a", 11, 0, 5))
    previous = tracker.track(CLIP, queries, start=5, end=15)
    assert_array_equal(
        tracker.track(CLIP, previous=previous, end=20).xy, tracker.track(CLIP, queries, end=20).xy
    )


def test_many_keyframes_need_few_slots():
    @dataclass(frozen=True, kw_only=True)
    class SlotLimitModel(ShiftModel):
        def start(self, params, features, slots):
            assert slots <= 32
            return super().start(params, features, slots)

    tracks = create_tracker(SlotLimitModel()).track(
        CLIP, make_keyframes(*(("a", t, 1, t % 7) for t in range(80)))
    )
    assert tracks.xy[:, 0].tolist() == [[1, t % 7] for t in range(80)]


@parametrize_model_kinds
def test_range_and_crop_keep_the_video_coordinates(model):
    video = RecordingVideo(np.pad(CLIP, ((0, 0), (20, 3), (10, 5), (0, 0))))
    tracks = create_tracker(model).track(video, [[40, 10, 23]], start=30, end=55, crop=(10, 20, 8, 8))
    assert_allclose(tracks.xy[30:55, 0], compute_expected_xy(40, 10, 23)[30:55], atol=1e-4)
    outside = np.r_[:30, 55:80]
    assert np.isnan(tracks.xy[outside]).all() and not tracks.visible[outside].any()
    assert (min(video.read_indices), max(video.read_indices), tracks.size) == (30, 54, (31, 23))
    for arguments, message in [
        ({"end": 40}, "frames 0 to 39"),
        ({"crop": (0, 0, 8, 8)}, "outside the crop"),
    ]:
        with pytest.raises(InputError, match=message):
            create_tracker(model).track(video, [[40, 10, 23]], **arguments)


ONLINE_MODELS = {
    "compact": TINY_COMPACT,
    **{name: model for name, model in TINY_MODELS.items() if name != "offline"},
}


@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        TINY_COMPACT,
        *(pytest.param(model, marks=pytest.mark.slow) for model in list(ONLINE_MODELS.values())[1:]),
    ],
    ids=["joint", "independent", "dense", *ONLINE_MODELS],
)
def test_repeatedly_interrupted_job_equals_an_uninterrupted_one(model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_RATIO", 0)
    monkeypatch.setattr("jaxtrack.io.fingerprint.MAX_SAMPLES", 4)  # Samples count toward `failing_read`.
    tracker = Tracker(model, make_random_params(model))
    clip, queries = slide(80, 32, 48), make_keyframes(("a", 0, 5, 5), ("b", 70, 20, 9), ("a", 40, 9, 9))
    complete_video = RecordingVideo(clip)
    expected = tracker.track(complete_video, queries)
    for attempt in itertools.count():
        assert attempt < len(complete_video.read_indices) / 15
        try:
            resumed = tracker.track_to_disk(RecordingVideo(clip, failing_read=45), queries, folder=tmp_path)
            break
        except KeyboardInterrupt:
            continue
    assert attempt > 1
    assert_predictions_equal(resumed, expected)
    other = tracker.track_to_disk(RecordingVideo(clip), make_keyframes(("a", 0, 6, 6)), folder=tmp_path)
    assert other.xy[:1].tolist() == [[[6, 6]]]


@parametrize_model_kinds
def test_decode_error_ends_the_result_and_earlier_frames_are_filled(model, tmp_path):
    class TruncatedVideo(ArrayVideo):
        def _read_frame(self, index):
            if index == 50:
                raise DamagedError(tmp_path, 50)
            return super()._read_frame(index)

    with pytest.raises(DamagedError, match="frame 50") as raised:
        create_tracker(model).track(
            TruncatedVideo(CLIP), make_keyframes(("a", 20, 0, 1), ("b", 70, 0, 2), ("a", 60, 0, 3))
        )
    tracks = raised.value.tracks
    assert tracks.partial and np.isnan(tracks.xy[:, 1]).all()
    assert_allclose(tracks.xy[:, 0], compute_expected_xy(20, 0, 1)[:50], atol=1e-4)


@parametrize_model_kinds
def test_a_stream_corrects_a_point_under_its_id(model):
    stream = create_tracker(model).stream()
    first, second = stream.add([[0, 1], [0, 2]])
    parts = [stream.push(CLIP[:9])]
    stream.correct(first, [0, 6])
    stream.correct([first], [[0, 5]])
    parts += [*map(stream.push, CLIP[9:20]), stream.close()]
    assert all(part.ids.tolist() == [first, second] for part in parts)
    xy = np.concatenate([part.xy for part in parts])
    assert_allclose(
        xy[:, 0],
        np.concatenate([compute_expected_xy(0, 0, 1)[:9], compute_expected_xy(9, 0, 5)[9:20]]),
        atol=1e-4,
    )
    assert_allclose(xy[:, 1], compute_expected_xy(0, 0, 2)[:20], atol=1e-4)


def test_a_refilled_grid_keeps_covering_a_pan_and_resumes(tracker, tmp_path, monkeypatch):
    clip, grid = slide(114), grid_queries(4, 96, 128)
    tracks = tracker.track(clip, grid, refill=4)
    assert not tracks.visible[-1, :16].any() and tracks.visible[-1].sum() >= 12
    assert np.isfinite(tracks.xy[..., 0]).sum(1).max() <= 32 < len(tracks.names)
    errors = np.linalg.norm(tracks.xy - slide_truth(tracks.queries, 114), axis=-1)
    assert np.quantile(errors[tracks.visible], 0.9) < 0.5

    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        tracker.track_to_disk(RecordingVideo(clip, failing_read=70), grid, refill=4, folder=tmp_path)
    assert_predictions_equal(
        tracker.track_to_disk(RecordingVideo(clip), grid, refill=4, folder=tmp_path), tracks
    )


def test_a_point_hidden_for_100_frames_is_found_again(tracker):
    clip = np.repeat(slide(12), [1] * 5 + [100] + [1] * 6, 0)
    clip[5:105, 20:80, 30:100] = slide(1, 60, 70, seed=1)
    tracks = tracker.track(clip, [[0, 55, 42]])
    assert tracks.visible[5:105].mean() < 0.1 and tracks.visible[-1]
    assert_allclose(tracks.xy[-1, 0], (77, 53), atol=0.5)


def test_longest_low_confidence_ranges_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr("jaxtrack.io.disk.BLOCK_BYTES", 100)
    confidence, xy = np.ones((30, 3), np.float32), np.ones((30, 3, 2), np.float32)
    confidence[2:5, 0] = confidence[10:21, 0] = confidence[25:, 1] = confidence[:, 2] = 0.1
    xy[:, 2] = -50  # A point outside the frame can't be corrected, so it is not listed.
    metadata = (
        np.zeros((0, 3), np.float32),
        np.zeros(0, np.int32),
        np.arange(30.0),
        ("a", "b", "c"),
        (8, 8),
        "",
        {},
    )
    assert find_low_confidence_ranges(Tracks(xy, confidence > 0, confidence, *metadata)) == [
        LowConfidenceRange("a", 10, 20),
        LowConfidenceRange("b", 25, 29),
    ]
