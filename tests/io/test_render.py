import numpy as np
import pytest

from jaxtrack.errors import InputError
from jaxtrack.io.render import draw_frames, render
from jaxtrack.io.tracks import open_tracks
from jaxtrack.io.video import open_video


def draw_on_black(tracks, trail=0):
    """Draw `tracks` on black frames, and return each pixel's brightest channel."""
    video = open_video(np.zeros((len(tracks.times), *tracks.size, 3), np.uint8))
    return np.stack(list(draw_frames(video, tracks, trail))).max(axis=-1)


def compute_centroid(image):
    rows, columns = np.indices(image.shape)
    return np.average(columns, weights=image), np.average(rows, weights=image)


@pytest.mark.parametrize("size", [(48, 64), (720, 1280)])
@pytest.mark.parametrize("visible", [True, False])
def test_dot_has_subpixel_accuracy_and_is_hollow_if_occluded(make_tracks, size, visible):
    xy = np.array([[[20, 30]], [[20.25, 30.5]], [[20.6, 29.9]]])
    images = draw_on_black(make_tracks(xy, size=size, visible=np.full((3, 1), visible)))
    np.testing.assert_allclose([compute_centroid(image) for image in images], xy[:, 0], atol=0.06)
    assert images[0, 30, 20] == (255 if visible else 0)


def test_trail_covers_the_last_visible_frames(make_tracks):
    xy = [[[5 + 10 * t, 20]] for t in range(6)]
    midpoints = np.s_[20, 10:60:10]
    assert (draw_on_black(make_tracks(xy), 3)[5, *midpoints] > 0).tolist() == [False, False, True, True, True]
    visible = np.array([[True], [True], [False], [True], [True], [True]])
    image = draw_on_black(make_tracks(xy, visible=visible), 12)[5]
    assert (image[midpoints] > 0).tolist() == [False, False, False, True, True]


def test_each_point_keeps_a_distinct_color(make_tracks):
    tracks = make_tracks([[[10, 10], [30, 30]], [[30, 30], [10, 10]]])
    first, second = draw_frames(open_video(np.zeros((2, 48, 64, 3), np.uint8)), tracks, 0)
    assert first[10, 10].tolist() == second[30, 30].tolist() != first[30, 30].tolist()


def test_out_of_bounds_points_are_not_drawn(make_tracks):
    outside = [[-6, 20], [70, 20], [20, -6], [20, 54], [1e30, -1e30], [np.nan, 5], [np.inf, 5]]
    assert not draw_on_black(make_tracks([outside, outside]), 5).any()


def test_dot_on_the_edge_does_not_wrap_around(make_tracks):
    image = draw_on_black(make_tracks([[[0, 0]]]))[0]
    assert image[0, 0] == 255
    assert not image[5:].any() and not image[:, 5:].any()


def test_every_point_of_a_dense_grid_is_drawn(make_tracks):
    rows, columns = np.mgrid[2:600:5, 2:600:5].reshape(2, -1)
    image = draw_on_black(make_tracks(np.stack([columns, rows], axis=1)[None], size=(600, 600)))[0]
    assert (image[rows, columns] == 255).all()
    assert not image[rows + 2, columns + 2].any()


def test_empty_tracks_leave_the_frames_unchanged(make_tracks, make_frames):
    images = draw_frames(open_video(make_frames(3)), make_tracks(np.zeros((3, 0, 2))))
    np.testing.assert_array_equal(list(images), make_frames(3))


def test_overlay_from_files_matches_the_video_timestamps(tmp_path, encode_video, make_tracks):
    pts = [0, 1, 2, 7, 12]
    video = open_video(
        encode_video("in.mp4", np.zeros((5, 48, 64, 3), np.uint8), pts=pts, options={"bf": "0"})
    )
    xy = np.array([[[10 + 9 * t, 30 - 4 * t]] for t in range(5)])
    make_tracks(xy).save(tmp_path / "tracks.npz")
    calls = []
    with open_tracks(tmp_path / "tracks.npz") as tracks:
        render(video, tracks, tmp_path / "out.mp4", trail=0, on_frame=lambda: calls.append(1))
    overlay = open_video(tmp_path / "out.mp4")
    assert len(calls) == 5
    np.testing.assert_allclose(overlay.times, np.array(pts) / 30)
    np.testing.assert_allclose(
        [compute_centroid(frame[..., 1] > 127) for frame in overlay.frames()], xy[:, 0], atol=0.5
    )


def test_render_accepts_paths_arrays_and_lists(tmp_path, encode_video, make_tracks):
    frames, tracks = np.zeros((2, 48, 64, 3), np.uint8), make_tracks([[[10, 20]], [[12, 20]]])
    path = encode_video("in.mp4", frames)
    for video in (path, str(path), frames, list(frames)):
        render(video, tracks, tmp_path / "out.mp4")
        overlay = open_video(tmp_path / "out.mp4")
        assert [frame[20, 11].max() > 127 for frame in overlay.frames()] == [True, True]
        assert len(list(draw_frames(video, tracks))) == 2
    before = path.read_bytes()
    with pytest.raises(InputError, match="force=True"):
        render(frames, tracks, path)
    assert path.read_bytes() == before
    render(frames, tracks, path, force=True)
    assert path.read_bytes() == (tmp_path / "out.mp4").read_bytes()


def test_invalid_arguments_change_no_file(tmp_path, encode_video, make_frames, make_tracks):
    path = encode_video("in.mp4", make_frames(3))
    video, before, xy = open_video(path), path.read_bytes(), np.zeros((3, 1, 2))
    for tracks, name, trail, message in [
        (make_tracks(xy[:2]), "out.mp4", 1, "2 frames of 64 × 48"),
        (make_tracks(xy, size=(64, 48)), "out.mp4", 1, "3 frames of 48 × 64"),
        (make_tracks(xy), "out.mp4", -1, "trail"),
        (make_tracks(xy), "in.mp4", 1, "would overwrite the input"),
    ]:
        with pytest.raises(InputError, match=message):
            render(video, tracks, tmp_path / name, trail=trail)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before
