"""Truncated stacks, stated frame times, and channels."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from jaxtrack import DamagedError, InputError
from jaxtrack.io.video import open_video

STACK = np.random.default_rng(0).integers(256, size=(12, 48, 64), dtype=np.uint8)
TIME_AXIS = {"metadata": {"axes": "TYX"}}
LAYOUTS = {
    "ome": {"ome": True, **TIME_AXIS},
    "ome-zlib": {"ome": True, "compression": "zlib", **TIME_AXIS},
    "imagej": {"imagej": True, **TIME_AXIS},
    "imagej-zlib": {"imagej": True, "compression": "zlib", **TIME_AXIS},
    "imagej-one-directory": {"imagej": True, "truncate": True, **TIME_AXIS},
    "shaped": {},
    "shaped-one-directory": {"truncate": True},
    "plain": {"metadata": None},
    "plain-strips": {"metadata": None, "compression": "lzw", "rowsperstrip": 8},
    "bigtiff": {"bigtiff": True, "byteorder": ">", "metadata": None},
    "bigtiff-tiles": {"bigtiff": True, "compression": "zlib", "tile": (16, 16)},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.tif"


def read_frames(source, **options):
    return np.stack(list(open_video(source, **options).frames()))


def get_plane_ends(path):
    """Return the byte offset after each plane of an intact file."""
    with tifffile.TiffFile(path) as file:
        if len(file.pages) == 1:
            return file.pages.first.dataoffsets[0] + STACK[0].nbytes * np.arange(1, 13)
        return np.array([page.dataoffsets[-1] + page.databytecounts[-1] for page in file.pages])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncated_stack_yields_every_complete_frame(path, layout):
    tifffile.imwrite(path, STACK, **LAYOUTS[layout])
    data, ends = path.read_bytes(), get_plane_ends(path)
    assert_array_equal(read_frames(path)[..., 0], STACK)
    for size in (len(data) * 3 // 4, ends[0], ends[4] - 1, ends[4], ends[4] + 7, ends[4] + 60, ends[-1] - 1):
        path.write_bytes(data[:size])
        frame_count = (ends <= size).sum()
        assert_array_equal(read_frames(path, partial=True)[..., 0], STACK[:frame_count])
        with pytest.raises(DamagedError, match=f"at frame {frame_count}"):
            open_video(path)
    path.write_bytes(data[: ends[0] - 1])
    with pytest.raises(DamagedError, match="at frame 0"):
        open_video(path, partial=True)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_truncated_pillow_stack_yields_its_first_frames(path, compression):
    first, *others = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=others, compression=compression)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 19 // 24])
    assert open_video(path, partial=True).decode_error.frame == 9
    assert_array_equal(read_frames(path, partial=True)[..., 0], STACK[:9])


@pytest.mark.parametrize("layout", [{"imagej": True}, {"imagej": True, "compression": "zlib"}, {}])
def test_truncated_hyperstack_keeps_its_channels(path, layout):
    tifffile.imwrite(path, STACK.reshape(6, 2, 48, 64), metadata={"axes": "TCYX"}, **layout)
    path.write_bytes(path.read_bytes()[: get_plane_ends(path)[8]])
    assert_array_equal(read_frames(path, partial=True, channel=1)[..., 0], STACK[1:8:2])


def test_channels_are_not_read_as_frames_when_the_ome_description_is_lost(path, make_frames):
    tifffile.imwrite(path, np.moveaxis(make_frames(6)[..., :2], 3, 1), ome=True, metadata={"axes": "TCYX"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="alternate between channels"):
        open_video(path, partial=True)


def test_aborted_acquisition_is_partial(path):
    tifffile.imwrite(path, STACK, ome=True, **TIME_AXIS)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeT="12"', 'SizeT="20"').encode())
    assert open_video(path, partial=True).decode_error.frame == 12


@pytest.mark.parametrize(
    ("metadata", "interval"),
    [
        ({"finterval": 50, "tunit": "ms"}, 0.05),
        ({"finterval": 50, "tunit": "msec"}, 0.05),
        ({"finterval": 50, "tunit": "Milliseconds"}, 0.05),
        ({"finterval": 50, "tunit": "us"}, 50e-6),
        ({"finterval": 50, "tunit": "\\u00B5s"}, 50e-6),
        ({"finterval": 50, "tunit": "µs"}, 50e-6),
        ({"finterval": 2, "tunit": "min"}, 120),
        ({"finterval": 0.5, "tunit": "hrs"}, 1800),
        ({"finterval": 2, "fps": 7}, 2),
        ({"fps": 8, "tunit": "ms"}, 0.125),
        ({"TimeIncrement": 2.5}, 2.5),
        ({"TimeIncrement": 50, "TimeIncrementUnit": "ms"}, 0.05),
        ({"TimeIncrement": 50, "TimeIncrementUnit": "µs"}, 50e-6),
        ({"TimeIncrement": 3, "Plane": {"DeltaT": [0.0] * 12}}, 3),
    ],
    ids=str,
)
def test_stated_interval_is_converted_to_seconds(path, metadata, interval):
    kind = "ome" if "TimeIncrement" in metadata else "imagej"
    tifffile.imwrite(path, STACK, metadata={"axes": "TYX", **metadata}, **{kind: True})
    video = open_video(path)
    assert_allclose(video.times, np.arange(12) * interval)
    assert video.notes == ()


def test_ome_plane_times_take_precedence(path):
    milliseconds = 500.0 + np.arange(12) ** 2
    planes = {"DeltaT": milliseconds.tolist(), "DeltaTUnit": ["ms"] * 12}
    metadata = {"axes": "TCYX", "TimeIncrement": 1, "Plane": planes}
    tifffile.imwrite(path, STACK.reshape(6, 2, 48, 64), ome=True, metadata=metadata)
    assert_allclose(open_video(path).times, (milliseconds[::2] - 500) / 1000)


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [({}, "no frame rate"), ({"finterval": 5, "tunit": "beats"}, "'beats' is unknown")],
)
def test_assumed_rate_is_reported_and_fps_replaces_it(path, metadata, reason):
    tifffile.imwrite(path, STACK, imagej=True, metadata={"axes": "TYX", **metadata})
    assumed, explicit = open_video(path), open_video(path, fps=np.float32(4))
    (note,) = assumed.notes
    assert reason in note and "30 frames per second" in note and "--fps" in note
    assert_allclose(assumed.times, np.arange(12) / 30)
    assert_allclose(explicit.times, np.arange(12) / 4)
    assert explicit.notes == ()
    assert (assumed.read_options, json.dumps(explicit.read_options)) == ({}, '{"fps": 4.0}')


@pytest.mark.parametrize(
    ("axes", "layout"),
    [
        ("TCYX", {"imagej": True}),
        ("CTYX", {"ome": True}),
        ("TSYX", {"photometric": "minisblack", "planarconfig": "separate"}),
        ("TYXS", {"photometric": "minisblack", "planarconfig": "contig"}),
        ("TYXS", {"photometric": "rgb"}),
    ],
)
def test_fourth_channel_is_selected_and_never_dropped(path, axes, layout):
    channels = np.zeros((4, *STACK.shape), np.uint8)
    channels[3] = STACK
    tifffile.imwrite(
        path, np.moveaxis(channels, 0, axes.replace("S", "C").index("C")), metadata={"axes": axes}, **layout
    )
    with pytest.raises(InputError, match=r"4 channels.*--channel.*from 0 to 3"):
        open_video(path)
    assert_array_equal(read_frames(path, channel=3), np.stack([STACK] * 3, -1))
    with pytest.raises(InputError, match=r"no channel 4.*count from 0"):
        open_video(path, channel=4)


def test_second_sample_is_dropped_only_if_it_is_alpha(path):
    samples = np.stack([STACK // 2, STACK], -1)
    for extrasample, expected_green in (("unspecified", STACK), ("unassalpha", STACK // 2)):
        tifffile.imwrite(path, samples, photometric="minisblack", extrasamples=[extrasample])
        assert_array_equal(read_frames(path)[..., 1], expected_green)


def test_dim_channel_keeps_its_contrast_beside_a_bright_one(path, make_frames):
    texture = make_frames(12)[..., 0].astype(np.uint16)
    channels = np.stack([20_000 + 100 * texture[:, ::-1], 100 + texture, 100 + STACK // 8], 1)
    tifffile.imwrite(path, channels, imagej=True, metadata={"axes": "TCYX"})
    frames = read_frames(path)
    assert_array_equal(frames[..., 1], texture)
    assert frames[..., 2].max() <= 1  # Noise is not stretched.


def test_each_file_of_a_sequence_may_hold_the_channels_of_one_frame(tmp_path):
    for index, channels in enumerate(STACK.reshape(6, 2, 48, 64)):
        tifffile.imwrite(Path(tmp_path, f"t{index}.tif"), channels, imagej=True, metadata={"axes": "CYX"})
    assert_array_equal(read_frames(tmp_path, channel=1)[..., 0], STACK[1::2])
