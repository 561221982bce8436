"""A model's extra outputs reach every kind of result, with no change outside the model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DenseShiftModel, ShiftModel, make_shift_clip

from jaxtrack import InputError, Tracker, Tracks, grid_queries
from jaxtrack.inference import checkpoint
from jaxtrack.inference.scan import track_clip
from jaxtrack.inference.tracking import TrackSink
from jaxtrack.io.queries import Queries
from jaxtrack.io.tracks import open_tracks
from jaxtrack.models import Slots

CLIP, SHIFTS = make_shift_clip(60)


class ExtrasMixin:
    """Adds `depth`, the frame's x shift plus the query's y, and `origin`, the query rounded to integers."""

    def step(self, params, state, features, queries):
        state, estimates = super().step(params, state, features, queries)
        origin = jnp.broadcast_to(jnp.rint(queries.xy).astype(jnp.int32), estimates.xy.shape)
        return state, estimates._replace(
            extras={"depth": features[:, :1] + queries.xy[:, 1], "origin": origin}
        )


class JointModel(ExtrasMixin, ShiftModel):
    pass


class IndependentModel(ExtrasMixin, ShiftModel):
    independent = True


class DenseExtrasModel(ExtrasMixin, DenseShiftModel):
    pass


@pytest.fixture(
    params=[JointModel(), IndependentModel(span=1, stride=1), DenseExtrasModel()],
    ids=lambda model: type(model).__name__,
)
def tracker(request):
    return Tracker(request.param, request.param.init(None))


def make_keyframes(*rows):
    return Queries(np.float32([row[1:] for row in rows]), tuple(row[0] for row in rows))


def assert_extras_equal(actual, expected):
    assert actual.extras.keys() == expected.extras.keys() == {"depth", "origin"}
    for name, values in expected.extras.items():
        assert_array_equal(actual.extras[name][:], values, strict=True)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_extras_are_tracked_in_both_directions_and_saved(tracker, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    tracks = tracker.track(CLIP, [[30, 1, 2], [5, 3, 4]], start=2)
    assert_array_equal(tracks.extras["depth"][2:], np.float32(SHIFTS[2:, :1] + [2, 4]), strict=True)
    assert_array_equal(tracks.extras["origin"][2:], np.int32([[[1, 2], [3, 4]]] * 58), strict=True)
    assert np.isnan(tracks.extras["depth"][:2]).all() and not tracks.extras["origin"][:2].any()

    tracks.save(tmp_path / "tracks.npz")
    assert_array_equal(np.load(tmp_path / "tracks.npz")["extra_depth"], tracks.extras["depth"])
    assert_extras_equal(Tracks.load(tmp_path / "tracks.npz"), tracks)
    with open_tracks(tmp_path / "tracks.npz") as on_disk:
        assert_extras_equal(on_disk, tracks)


def test_extras_follow_the_nearer_keyframe_and_are_reused_from_previous(tracker):
    previous = tracker.track(CLIP, make_keyframes(("a", 10, 0, 1), ("b", 3, 0, 2)))
    tracks = tracker.track(CLIP, make_keyframes(("a", 50, 0, 7)), previous=previous)
    query_y = tracks.extras["depth"] - SHIFTS[:, :1]
    assert (query_y[:25, 0] == 1).all() and (query_y[35:, 0] == 7).all() and (query_y[:, 1] == 2).all()
    assert_array_equal(tracks.extras["origin"][..., 1], query_y)
    assert_extras_equal(tracker.track(CLIP, previous=tracks), tracks)


def test_extras_survive_a_resume(tracker, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    queries, write = make_keyframes(("a", 0, 0, 1), ("a", 55, 0, 7)), TrackSink.write

    def interrupt_at_frame_40(sink, output):
        if 40 in output.chunk.frames:
            raise KeyboardInterrupt
        write(sink, output)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrackSink, "write", interrupt_at_frame_40)
        tracker.track_to_disk(CLIP, queries, folder=tmp_path)
    resumed = tracker.track_to_disk(CLIP, queries, folder=tmp_path, progress=True)
    assert "resuming after" in capsys.readouterr().out
    assert_extras_equal(resumed, tracker.track(CLIP, queries))


def test_every_stream_result_has_the_extras(tracker):
    stream = tracker.stream([[6, 0, 1]])
    results = [stream.push(frame) for frame in CLIP[:12]]
    stream.correct(0, [0, 5])
    results += [stream.push(CLIP[12:20]), stream.close()]
    depth = np.concatenate([result.extras["depth"] for result in results])
    assert_array_equal(depth[:, 0], SHIFTS[:20, 0] + np.repeat([np.nan, 1, 5], [6, 6, 8]))
    assert all(result.extras["origin"].shape == result.xy.shape for result in results)


def test_refilled_points_have_extras():
    tracks = Tracker(JointModel(), JointModel().init(None)).track(CLIP, grid_queries(1, 8, 8), refill=2)
    is_tracked = np.isfinite(tracks.xy[..., 0])
    assert len(tracks.names) > 1
    assert_array_equal(
        tracks.extras["depth"], np.where(is_tracked, SHIFTS[:, :1] + tracks.queries[:, 2], np.nan)
    )


def test_track_clip_returns_the_extras_of_each_frame():
    queries = Slots(jnp.array([[3.0, 4.0]]), jnp.array([0]), jnp.array([True]))
    estimates = track_clip(JointModel(), JointModel().init(None), jnp.array(CLIP[:7]), queries)
    assert_array_equal(estimates.extras["depth"], SHIFTS[:7, :1] + 4)


def test_extras_without_the_frame_and_slot_axes_are_refused():
    @dataclass(frozen=True, kw_only=True)
    class InvalidModel(ShiftModel):
        def step(self, params, state, features, queries):
            state, estimates = super().step(params, state, features, queries)
            return state, estimates._replace(extras={"depth": queries.xy})

    with pytest.raises(InputError, match=r"Estimates\.extras .* got 'depth'"):
        Tracker(InvalidModel(), InvalidModel().init(None)).track(CLIP, [[0, 1, 1]])
