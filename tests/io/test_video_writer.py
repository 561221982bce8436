import av
import numpy as np
import pytest

from jaxtrack.errors import InputError
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video


def test_output_is_faststart_h264_yuv420p_with_bt709_tags(tmp_path, make_frames):
    write_video(tmp_path / "out.mp4", make_frames(6))
    data = (tmp_path / "out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(str(tmp_path / "out.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, container.duration) == ("h264", "yuv420p", 200_000)
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (1, 1, 1, 1)


def test_colors_are_encoded_as_bt709_and_round_trip(tmp_path):
    write_video(tmp_path / "red.mp4", np.full((1, 32, 32, 3), (255, 0, 0), np.uint8))
    with av.open(str(tmp_path / "red.mp4")) as container:
        planes = next(container.decode(video=0)).planes
        np.testing.assert_allclose([bytes(plane)[0] for plane in planes], [63, 102, 240], atol=1)
    np.testing.assert_allclose(next(open_video(tmp_path / "red.mp4").frames())[16, 16], [255, 0, 0], atol=3)


def test_odd_size_is_padded_at_the_bottom_and_right(tmp_path):
    frames = np.zeros((1, 67, 101, 3), np.uint8)
    frames[0, 60:65, 90:99] = 255
    write_video(tmp_path / "odd.mp4", frames)
    image = next(open_video(tmp_path / "odd.mp4").frames())
    np.testing.assert_array_equal(image > 127, np.pad(frames[0], ((0, 1), (0, 1), (0, 0))) > 127)


@pytest.mark.parametrize("times", [[0], [0, 0.001, 0.002, 0.003], [0, 0.04, 0.08, 0.5, 3, 3.01, 60]])
def test_times_are_kept(tmp_path, make_frames, times):
    write_video(tmp_path / "out.mp4", make_frames(len(times)), iter(times))
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(times)


def test_frames_with_the_same_time_are_all_kept(tmp_path, make_frames):
    write_video(tmp_path / "out.mp4", make_frames(3), [5.0, 5.0, 5.0])
    assert len(open_video(tmp_path / "out.mp4")) == 3


def test_invalid_frames_leave_no_file(tmp_path, make_frames):
    for frames, times, message in [
        ([], None, "no frames"),
        ([*make_frames(2), *make_frames(1, 20, 20)], None, "frame 2 is uint8"),
        (make_frames(3), [0.0, 1.0], "more frames than times"),
    ]:
        with pytest.raises(InputError, match=message):
            write_video(tmp_path / "out.mp4", frames, times)
    assert not list(tmp_path.iterdir())
