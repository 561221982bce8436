"""Properties of CoTracker, SPOT and AllTracker, on tiny configs with random weights."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY_MODELS, make_stable_params

import jaxtrack
from data_pipeline.slide import slide
from jaxtrack import InputError, Tracker
from jaxtrack.backend import BACKENDS
from jaxtrack.inference import hardware
from jaxtrack.inference.scan import track_clip
from jaxtrack.io.queries import Queries
from jaxtrack.models import AllTracker, CoTracker3, Slots, Spot
from jaxtrack.weights.native import save_weights

CLIP = slide(9, 40, 56)
QUERIES = np.array([[0, 10, 12], [5, 30.5, 20], [0, 55, 39], [3, 3, 30]], np.float32)
COTRACKER2, COTRACKER3, SPOT = (TINY_MODELS[name] for name in ("cotracker2", "cotracker3", "spot"))


get_params = functools.cache(make_stable_params)


def run_model(model, queries=QUERIES, used=True, params=None):
    slots = Slots(queries[:, 1:], queries[:, 0].astype(np.int32), np.broadcast_to(used, len(queries)))
    compute_xy = jax.jit(lambda *inputs: track_clip(model, *inputs).xy)
    return np.asarray(compute_xy(params or get_params(model), CLIP[:6, :32, :48], slots))


@pytest.mark.parametrize("name", ["cotracker2", "cotracker3", "spot", "alltracker"])
def test_a_stream_equals_track_from_each_query_on_in_any_chunking(name):
    tracker = Tracker(TINY_MODELS[name], get_params(TINY_MODELS[name]))
    tracks, has_started = tracker.track(CLIP, QUERIES), np.arange(9)[:, None] >= QUERIES[:, 0]
    assert_array_equal(tracks.xy[QUERIES[:, 0].astype(int), range(4)], QUERIES[:, 1:])
    assert (abs(tracks.xy - QUERIES[:, 1:]).max(-1) > 1e-3).sum() == 8 * 4
    for chunk_size in (1, 2, 7):
        stream = tracker.stream(QUERIES)
        results = [stream.push(CLIP[start : start + chunk_size]) for start in range(0, 9, chunk_size)]
        assert sum(len(result.frames) for result in results) >= 9 - stream.delay
        results.append(stream.close())
        for key in ("xy", "visible", "confidence"):
            streamed = np.concatenate([getattr(result, key) for result in results])
            assert_array_equal(streamed[has_started], getattr(tracks, key)[has_started])


@pytest.mark.parametrize(
    "model",
    [COTRACKER2, COTRACKER3, replace(COTRACKER2, proxies=0)],
    ids=["cotracker2", "cotracker3", "no proxies"],
)
def test_unused_slots_and_the_block_size_do_not_affect_tracks(model, monkeypatch):
    expected = run_model(model)
    monkeypatch.setitem(BACKENDS, "cpu", replace(BACKENDS["cpu"], block_elements=1100))
    used = np.array([False, True, True, False, True, True, False])
    padded = np.full((7, 3), 1, np.float32)
    padded[used] = QUERIES
    assert_allclose(run_model(model, padded, used)[:, used], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "joint"), [({}, True), ({"proxies": 0}, True), ({"joint": False}, False)]
)
def test_tracks_affect_one_another_only_if_joint(settings, joint):
    moved_queries = QUERIES + np.array([[0, 0, 0], [0, 0, 0], [0, -20, -20], [0, 0, 0]], np.float32)
    model = replace(COTRACKER2, **settings)
    assert (run_model(model)[:, 0] != run_model(model, moved_queries)[:, 0]).any() == joint


def test_queries_taken_one_at_a_time_do_not_affect_one_another():
    tracker = Tracker(COTRACKER3, get_params(COTRACKER3), one_at_a_time=True, local_grid=2, support_grid=2)
    assert_array_equal(tracker.track(CLIP, QUERIES).xy[:, 1:2], tracker.track(CLIP, QUERIES[1:2]).xy)


def test_the_offline_model_rejects_streams_and_long_clips_and_suggests_the_online_model():
    tracker = Tracker(model := TINY_MODELS["offline"], get_params(model))
    assert np.isfinite(tracker.track(CLIP[:1], QUERIES[:1]).xy).all()
    with pytest.raises(InputError, match="online one, cotracker3"):
        tracker.stream()
    hour_clip = np.broadcast_to(CLIP[0], (108_000, *CLIP[0].shape))
    with pytest.raises(InputError, match=r"108,000 frames need .* online model, cotracker3"):
        Tracker(CoTracker3(window_frames=60, offline=True), {}).track(hour_clip, QUERIES)


def test_joint_points_that_exceed_the_memory_are_rejected_before_tracking(monkeypatch):
    monkeypatch.setattr(hardware, "get_free_memory", lambda: 8 * 10**9)
    with pytest.raises(InputError, match=r"70,036 points .* Track fewer"):
        Tracker(CoTracker3(), {}).track(CLIP, np.zeros((70_000, 3)))


@functools.cache
def compute_spot_tracks(**settings):
    model = replace(SPOT, **settings)
    # A variant ignores the parameters of the layers that it lacks.
    return run_model(model, QUERIES[:1], params=get_params(SPOT))[:, 0]


@pytest.mark.parametrize(
    ("settings", "first_changed"),
    [
        ({"memory_frames": 0}, 2),
        ({"memory_frames": 2}, 4),
        ({"fusion": False}, 2),
        ({"query_projector": False}, 2),
        ({"splat": "sum"}, 2),
        ({"warm_flow": False}, 2),
        ({"warm_hidden": False}, 2),
        ({"warm_logit": "none"}, 2),
        ({"sensory": False}, 1),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_spot_setting_takes_effect_at_the_expected_frame(settings, first_changed):
    change = abs(compute_spot_tracks(**settings) - compute_spot_tracks()).max(-1)
    assert change[:first_changed].max() < 1e-5 < change[first_changed]


def test_default_sizes_are_those_of_the_official_demos():
    assert CoTracker3().size_for((1920, 1080)) == (384, 512)
    assert Spot().size_for((1920, 1080)) == (480, 856)
    assert [AllTracker().size_for(size) for size in [(1080, 1920), (640, 427)]] == [(576, 1024), (1024, 680)]


@pytest.mark.parametrize(
    ("flags", "precision"), [("avx2 avx512_bf16", "bfloat16"), ("avx2 avx512f", "float32")]
)
def test_bfloat16_is_the_default_only_where_the_hardware_has_it(flags, precision, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"flags: {flags}\n")
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")
    save_weights(tmp_path / "spot", SPOT, get_params(SPOT))
    assert jaxtrack.load(tmp_path / "spot").model.precision == precision
    assert jaxtrack.load(tmp_path / "spot", precision="float32").model.precision == "float32"
    assert jaxtrack.load().model.precision == "float32"


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY_MODELS)
def test_short_clips_empty_queries_repeated_calls_and_cropped_ranges(name):
    model = TINY_MODELS[name]
    tracker, clip = Tracker(model, get_params(model)), slide(20, 67, 101)
    for frame_count in (1, 2, 3, 5):  # A window has 4 frames.
        xy = tracker.track(clip[:frame_count], [[0, 50, 30]]).xy
        assert xy.shape == (frame_count, 1, 2) and np.isfinite(xy).all() and xy.any(-1).all()
    expected_xy = tracker.track(clip[:5], np.int32([[2, 50, 30]])).xy
    assert tracker.track(clip[5:10], []).xy.shape == (5, 0, 2)
    tracker.track(clip[5:10], [[2, 9, 9]])
    assert_array_equal(tracker.track(clip[:5], [[2, 50.0, 30.0]]).xy, expected_xy)

    keyframes = Queries(np.float32([[2, 50, 30], [18, 60, 20]]), ("a", "a"))
    xy = tracker.track(clip, keyframes, start=1, end=19, crop=(20, 10, 64, 48)).xy[:, 0]
    assert xy[[2, 18]].tolist() == [[50, 30], [60, 20]]
    assert np.isfinite(xy).all(-1).tolist() == [False] + [True] * 18 + [False]
