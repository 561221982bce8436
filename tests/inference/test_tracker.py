"""`Tracker` with the default model."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY_COMPACT, make_random_params, run_python

import jaxtrack
from data_pipeline.slide import slide, slide_truth
from jaxtrack import InputError
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.ops.coordinates import make_pixel_grid
from jaxtrack.threads import prefetch

CLIP = slide(12)
QUERIES = np.array([[0, 30, 40], [6, 64.5, 50.25], [11, 100, 70]], np.float32)


def test_points_are_tracked_in_both_directions_and_equal_their_query(tracker):
    tracks = tracker.track(CLIP, QUERIES)
    assert_allclose(tracks.xy, slide_truth(QUERIES, 12), atol=0.5)
    assert tracks.visible.all()
    assert_array_equal(tracks.xy[[0, 6, 11], [0, 1, 2]], QUERIES[:, 1:])
    assert (tracks.xy.dtype, tracks.visible.dtype, tracks.confidence.dtype) == (np.float32, bool, np.float32)
    assert tracks.model == "compact"
    assert tracks.settings["size"] == [128, 160]


def test_any_array_type_gives_the_same_tracks_and_is_not_modified(tracker):
    clip, rows = slide(4, 67, 101), [[0, 50, 30], [2, 20, 40]]
    expected = tracker.track(clip, rows).xy
    assert_allclose(expected, slide_truth(rows, 4), atol=0.5)
    for queries in (np.array(rows, np.int32), np.array(rows, np.float32), jax.numpy.array(rows)):
        assert_array_equal(tracker.track(clip, queries).xy, expected)
        assert queries.tolist() == rows
    assert_array_equal(tracker.track(jax.numpy.array(clip), rows).xy, expected)


def test_a_track_does_not_depend_on_the_other_points(tracker):
    many_queries = np.random.default_rng(0).uniform(0, (12, 127, 95), (200, 3))
    many_queries[:, 0] //= 1
    many_queries[[7, 150]] = QUERIES[1]
    expected = tracker.track(CLIP, QUERIES[1:2]).xy
    assert_allclose(tracker.track(CLIP, many_queries).xy[:, [7, 150]], expected.repeat(2, 1), atol=1e-4)


@pytest.mark.slow
def test_an_accelerators_chunks_and_groups_give_the_same_tracks(tracker, monkeypatch):
    clip = slide(20)
    expected = tracker.track(clip, QUERIES).xy
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_allclose(tracker.track(clip, QUERIES).xy, expected, atol=0.01)


def test_no_points_give_empty_arrays(tracker):
    assert tracker.track(CLIP, []).xy.shape == (12, 0, 2)


def test_no_state_is_kept_between_videos(tracker):
    first = tracker.track(CLIP, QUERIES).xy
    tracker.track(slide(12, seed=1), QUERIES)
    assert_array_equal(tracker.track(CLIP, QUERIES).xy, first)


def test_predictions_are_never_revised(tracker):
    assert_array_equal(tracker.track(CLIP[:5], QUERIES[:1]).xy, tracker.track(CLIP, QUERIES[:1]).xy[:5])


def test_a_file_its_frames_and_a_result_on_disk_agree(tracker, tmp_path):
    write_video(tmp_path / "clip.mp4", CLIP)
    expected = tracker.track(np.stack(list(open_video(tmp_path / "clip.mp4").frames())), QUERIES)
    actual = tracker.track_to_disk(tmp_path / "clip.mp4", QUERIES)
    for name in ("xy", "visible", "confidence"):
        assert_array_equal(getattr(actual, name)[:], getattr(expected, name))


def test_new_lengths_frame_sizes_and_point_counts_compile_nothing(tracker, caplog):
    tracker.track(CLIP, QUERIES)
    with jax.log_compiles():
        for frame_count, height, width, point_count in [(1, 40, 50, 1), (3, 200, 90, 70), (9, 33, 300, 150)]:
            tracker.track(slide(frame_count, height, width), [[frame_count - 1, 5, 5]] * point_count)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_a_second_process_finds_its_programs_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "import jax, jaxtrack, numpy; jax.config.update('jax_log_compiles', True);"
        "jax.numpy.ones(3) + 1;"  # The user's own work may come first.
        "jaxtrack.load(size=(32, 32)).track(numpy.zeros((2, 8, 8, 3), 'uint8'), [[0, 1, 1]])"
    )
    for expects_hit in (False, True):
        log = run_python("-c", script, check=True).stderr
        assert [f"cache hit for 'jit_{name}'" in log for name in ("encode_chunk", "scan_windows")] == [
            expects_hit,
            expects_hit,
        ]


def test_portrait_videos_get_a_portrait_size_unless_one_is_given():
    clip, params = slide(1, 60, 40), make_random_params(TINY_COMPACT)
    assert jaxtrack.Tracker(TINY_COMPACT, params).track(clip, []).settings["size"] == [48, 32]
    assert jaxtrack.Tracker(TINY_COMPACT, params, size=(16, 32)).track(clip, []).settings["size"] == [16, 32]


@pytest.mark.parametrize("frame_size", [(20, 30), (67, 101), (128, 256), (135, 240), (200, 40)])
def test_resizing_moves_pixels_as_it_moves_positions(frame_size):
    transform, pixel_xy = FrameTransform(frame_size, (32, 48)), make_pixel_grid(frame_size)
    ramp = np.dstack([pixel_xy, pixel_xy[..., 0]]).astype(np.uint8)
    error = transform.to_model(transform.resize(ramp)[3:-3, 3:-3, :2].reshape(-1, 2).astype(np.float32))
    error -= make_pixel_grid((32, 48))[3:-3, 3:-3].reshape(-1, 2)
    assert np.abs(error.mean(0)).max() < 0.25


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ((-1, 5, 5), "outside the video"),
        ((2.5, 5, 5), "between frames"),
        ((0, np.nan, 5), "finite"),
        ((0, 10, 120), "swapped"),
    ],
)
def test_invalid_queries_are_refused_by_row(tracker, query, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        tracker.track(CLIP, [(0, 1, 1), query])


@pytest.mark.parametrize(
    ("options", "message"), [({"size": (100, 128)}, "multiples of 16"), ({"precision": "bf16"}, "bfloat16")]
)
def test_invalid_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        jaxtrack.load(**options)


def test_prefetch_yields_items_and_then_raises_the_error():
    def generate_items():
        yield from (1, 2, 3)
        raise InputError("frame 3 is damaged")

    prefetched = prefetch(generate_items(), 2)
    assert [next(prefetched) for _ in range(3)] == [1, 2, 3]
    with pytest.raises(InputError, match="frame 3"):
        next(prefetched)
