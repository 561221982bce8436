"""Which files form an image sequence, and in which order."""

import re
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxtrack import InputError
from jaxtrack.io.video import open_video
from jaxtrack.io.video.sequence_order import sort_by_frame_number


@pytest.fixture
def write_images(tmp_path):
    """Write an image for each name, filled with the name's index."""

    def write(names):
        for index, name in enumerate(names):
            cv2.imwrite(
                str(tmp_path / (name if name.endswith(("tif", "jpg")) else f"{name}.png")),
                np.full((8, 8), index, np.uint8),
            )

    return write


def read_indices(source):
    return [int(frame[0, 0, 0]) for frame in open_video(source).frames()]


@pytest.mark.parametrize(
    "names",
    [
        "sh.1001 sh.1002 sh.1003",
        "0 10 20",
        "f1 f9",
        "ms0 ms33 ms67 ms100",
        "f0 f2 f5 f7 f10",
        "cam_0001 cam_0002 cam_0003",
        "sh010_v2.0099 sh010_v2.0100 sh010_v2.0101",
        "t0.25 t0.5 t0.75 t1.0",
        "t_0.8 t_0.9 t_1.0 t_1.1",
        "f1_0.03s f2_0.07s f3_0.1s",
        "f1_33ms f2_40ms f3_140ms",
        "1403636579763555584 1403636579813555456 1403636579963555584",
        "rgb_1305031102.5 rgb_1305031102.75 rgb_1305031103.9",
        "IMG_20240105_235959 IMG_20240106_000004 IMG_20240106_081500",
        "2024-01-05_12-00-58 2024-01-05_12-00-59 2024-01-05_12-01-07",
        "20240105_120000_900 20240105_120000_950 20240105_120001_010 20240105_120001_060",
        "f1_20240105_120000 f2_20240105_120000 f3_20240105_120001",
        "120058 120059 120100",
        "a b c",
    ],
)
def test_regular_step_or_timestamps_are_one_sequence(tmp_path, write_images, names):
    write_images(names.split())
    assert read_indices(tmp_path) == list(range(len(names.split())))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("sh.1001 sh.1002 sh.1004 sh.1005", "number 1003 is missing"),
        ("f0001 f0003 f0004", "number 0002 is missing"),
        ("0 10 30 40", "number 20 is missing"),
        ("1.tif 2.tif 7.tif", "numbers 3 to 6 are missing"),
        ("sh010.1001 sh010.1002 sh010.1004", "number 1003 is missing"),
        ("20240105_000001 20240105_000002 20240105_000004", "number 000003 is missing"),
        ("20240105_120000_001 20240105_120000_002 20240105_120000_004", "number 003 is missing"),
        ("f1_33ms f2_67ms f4_133ms", "number 3 is missing"),
    ],
)
def test_gap_is_rejected_by_number(tmp_path, write_images, names, message):
    write_images(names.split())
    with pytest.raises(InputError, match=message):
        open_video(tmp_path)


@pytest.mark.parametrize(
    ("template", "labels", "difference", "pattern"),
    [
        ("frame{frame:03}_cam{label}", "01", "'cam0' and 'cam1'", "frame%03d_cam0.png"),
        ("frame{frame:03}_cam{label}", "01234", "'cam0' and 'cam1'", "frame%03d_cam0.png"),
        ("sh0{label}0.100{frame}", "12", "'sh010' and 'sh020'", "sh010.%04d.png"),
        ("{label}_{frame}", "12", "'1' and '2'", "1_%d.png"),
        ("{frame}_{label}", ["left", "right"], "'right' instead of 'left'", "%d_left.png"),
        ("2024010{label}_120000_00{frame}", "56", "more than one sequence", "20240105_120000_%03d.png"),
    ],
)
def test_mixed_sequences_are_rejected_with_a_pattern_that_selects_one(
    tmp_path, write_images, template, labels, difference, pattern
):
    write_images([template.format(frame=frame, label=label) for label in labels for frame in range(3)])
    with pytest.raises(InputError, match=f"{difference}.*{re.escape(pattern)}"):
        open_video(tmp_path)
    assert read_indices(str(tmp_path / pattern)) == [0, 1, 2]


def test_sort_by_frame_number_compares_numbers_and_allows_gaps():
    expected = [Path(f"rgb_{number}.jpg") for number in (2, 10, 100)]
    assert sort_by_frame_number(sorted(expected)) == expected


def test_shots_that_share_one_counter_are_rejected(tmp_path, write_images):
    write_images(["scene1_001", "scene1_002", "scene2_003", "scene2_004"])
    with pytest.raises(InputError, match="'scene1' and 'scene2'"):
        open_video(tmp_path)


def test_pattern_matches_as_printf_formats(tmp_path, write_images):
    write_images(["5%_98", "5%_99", "5%_100", "5%_099", "5%_103"])
    with pytest.raises(InputError, match="numbers 101 to 102 are missing"):
        open_video(tmp_path / "5%%_%02d.png")
    (tmp_path / "5%_103.png").unlink()
    assert read_indices(tmp_path / "5%%_%02d.png") == [0, 1, 2]
    for pattern, message in [("x%d.png", "No file matches"), ("%d_%d.png", "one placeholder")]:
        with pytest.raises(InputError, match=message):
            open_video(tmp_path / pattern)


def test_existing_file_is_never_a_pattern(encode_video, make_frames):
    assert len(open_video(encode_video("my%20dog.mp4", make_frames(3)))) == 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_one_image_of_a_sequence_suggests_the_sequence(tmp_path, write_images, suffix):
    write_images(
        [f"shot.{number}{suffix}".removesuffix(".png") for number in (1001, 1002, 1003)] + ["other1"]
    )
    video = open_video(tmp_path / f"shot.1002{suffix}")
    (note,) = video.notes
    assert len(video) == 1 and "sequence of 3" in note and str(tmp_path / f"shot.%04d{suffix}") in note
    assert open_video(tmp_path / "other1.png").notes == ()


@pytest.mark.parametrize(
    ("codec", "pixel_format"), [("exr", "gbrpf32le"), ("dpx", "rgb48le"), ("targa", "bgr24")]
)
def test_thumbnail_is_not_read_instead_of_the_sequence(
    tmp_path, write_images, make_frames, codec, pixel_format
):
    suffix, frames = codec.replace("targa", "tga"), make_frames(3)
    images = {"exr": np.float32(frames / 255), "dpx": frames * np.uint16(257), "targa": frames[..., ::-1]}
    for index, image in enumerate(images[codec]):
        encoder = av.CodecContext.create(codec, "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, pixel_format, 1
        (packet,) = encoder.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), pixel_format))
        (tmp_path / f"shot.100{index}.{suffix}").write_bytes(bytes(packet))
    assert_array_equal(list(open_video(tmp_path).frames()), frames)
    write_images(["thumbnail.jpg"])
    with pytest.raises(InputError, match=rf"3 \.{suffix} files beside thumbnail\.jpg.*shot\.%04d\.{suffix}"):
        open_video(tmp_path)
    assert_array_equal(list(open_video(tmp_path / f"shot.%04d.{suffix}").frames()), frames)


def test_unsupported_images_are_named_unless_they_accompany_the_frames(tmp_path, write_images):
    for index in range(4):
        (tmp_path / f"{index}.dng").write_bytes(b"raw")
    write_images(["0"])
    with pytest.raises(InputError, match=r"4 \.dng files beside 0\.png: \.dng is not supported"):
        open_video(tmp_path)
    write_images("0123")
    assert read_indices(tmp_path) == [0, 1, 2, 3]
