"""Tracker and Stream with models of several window sizes, whose outputs are known exactly."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import IndependentShiftModel, KeepFirstShiftModel, ShiftModel, make_shift_clip

from jaxtrack import Tracker
from jaxtrack.inference.scan import track_clip
from jaxtrack.inference.slots import get_padded_count
from jaxtrack.models import Slots

MODELS = [
    ShiftModel(),
    KeepFirstShiftModel(),
    ShiftModel(span=3, stride=3),
    ShiftModel(span=4, stride=1),
    IndependentShiftModel(),
    IndependentShiftModel(span=1, stride=1),
]
parametrize_models = pytest.mark.parametrize(
    "model", MODELS, ids=lambda m: f"{type(m).__name__}{m.span}/{m.stride}"
)


@pytest.fixture(params=["cpu", "gpu"], autouse=True)
def select_backend(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


def create_tracker(model):
    return Tracker(model, model.init(jax.random.key(0)))


@parametrize_models
@pytest.mark.parametrize("frame_count", [1, 2, 3, 4, 5, 8, 37])
def test_every_frame_is_correct_in_both_directions_at_any_length(model, frame_count):
    clip, shifts = make_shift_clip(frame_count)
    t = np.array([frame_count - 1, 0, frame_count // 2])
    xy = np.array([[1, 2], [7.25, 0], [3, 3]])
    tracks = create_tracker(model).track(clip, np.column_stack([t, xy]))
    assert_allclose(tracks.xy, xy + shifts[:, None] - shifts[t], atol=1e-4)
    assert tracks.visible.all()


@parametrize_models
@pytest.mark.parametrize("frame_count", [3, 6, 37])
def test_chunks_keep_the_same_estimates_as_one_scan(model, frame_count):
    clip, _ = make_shift_clip(frame_count)
    tracker = create_tracker(model)
    estimates = track_clip(
        model,
        tracker.params,
        jax.numpy.array(clip),
        Slots(np.ones((1, 2)), np.zeros(1, int), np.ones(1, bool)),
    )
    expected = jax.nn.sigmoid(estimates.confidence_logits)
    assert_allclose(tracker.track(clip, [[0, 1, 1]]).confidence[1:], expected[1:], atol=1e-6)


@parametrize_models
@pytest.mark.parametrize("frames_per_push", [1, 7, 21])
def test_stream_returns_every_frame_once_within_its_delay(model, frames_per_push):
    clip, shifts = make_shift_clip(23)
    stream = create_tracker(model).stream()
    stream.add([[1, 2]])
    results = []
    for start in range(0, 23, frames_per_push):
        results.append(stream.push(clip[start : start + frames_per_push]))
        assert (
            sum(len(result.frames) for result in results) >= min(start + frames_per_push, 23) - stream.delay
        )
    results.append(stream.close())
    assert np.concatenate([result.frames for result in results]).tolist() == list(range(23))
    assert_allclose(np.concatenate([result.xy[:, 0] for result in results]), (1, 2) + shifts - shifts[0])


@parametrize_models
def test_points_are_added_and_removed_while_slots_are_reused_and_grow(model):
    clip, shifts = make_shift_clip(20)
    rng, stream, queries, checked = np.random.default_rng(0), create_tracker(model).stream(), {}, set()
    for t in range(21):
        if t == 7:
            stream.remove([0, 2])
        if count := {1: 3, 7: 1, 8: 1, 11: 70}.get(t):
            xy = rng.uniform(0, 7, (count, 2))
            queries |= {point: (t, query_xy) for point, query_xy in zip(stream.add(xy), xy, strict=True)}
        result = stream.push(clip[t]) if t < 20 else stream.close()
        assert result.ids.tolist() == [point for point in queries if t < 7 or point not in (0, 2)]
        for column, point in enumerate(result.ids):
            start, query_xy = queries[point]
            has_begun = result.frames >= start
            assert (result.visible[:, column] == has_begun).all()
            expected = query_xy + shifts[np.maximum(result.frames, start)] - shifts[start]
            assert_allclose(result.xy[:, column], expected, atol=1e-4)
            checked |= {(point, frame) for frame in result.frames}
    assert {(1, 19), (3, 19), (74, 19)} <= checked


def test_joint_point_counts_are_padded_to_few_sizes():
    assert [get_padded_count(n) for n in (1, 16, 17, 100, 256, 292)] == [16, 16, 20, 112, 256, 320]
    assert len({get_padded_count(n) for n in range(1, 1025)}) == 29


class ContextModel(IndependentShiftModel):
    """Overrides only `prepare`, and multiplies all motion by the first frame's red value."""

    def prepare(self, params, frame):
        return frame[0, 0, 0].astype(float)

    def encode(self, params, frames, context=None):
        return context * super().encode(params, frames)


class LinkedModel(IndependentShiftModel):
    """Overrides only `link`, and replaces each frame's shift with the preceding frame's."""

    def encode(self, params, frames, context=None):
        return jax.numpy.tile(super().encode(params, frames), 2)

    def link(self, features, earlier):
        return features.at[:, 2:].set(jax.numpy.concatenate([earlier, features[:-1]])[:, :2])

    def step(self, params, state, features, queries):
        return super().step(params, state, features[:, 2:], queries)


def test_overriding_prepare_is_enough_to_get_a_context():
    clip, shifts = make_shift_clip(20)
    tracks = create_tracker(ContextModel(span=1, stride=1)).track(clip, [[5, 1, 2]], start=3)
    assert shifts[0, 0] > 1
    assert_allclose(tracks.xy[3:, 0], (1, 2) + shifts[0, 0] * (shifts[3:] - shifts[5]))


def test_overriding_link_is_enough_to_link_frames_across_chunks():
    clip, shifts = make_shift_clip(20)
    tracks = create_tracker(LinkedModel(span=1, stride=1)).track(clip, [[0, 1, 2]])
    assert_allclose(tracks.xy[1:, 0], (1, 2) + shifts[:-1] - shifts[0])
