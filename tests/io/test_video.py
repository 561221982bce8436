import dataclasses
import socket
import struct
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support import ShiftModel

import jaxtrack
from jaxtrack.errors import InputError
from jaxtrack.io.disk import DiskArray
from jaxtrack.io.render import draw_frames
from jaxtrack.io.video import open_video
from jaxtrack.io.video.decoder import Decoder

GOP_PARAMS = "keyint=10:scenecut=0:bframes=3:b-adapt=0"
CLOSED_GOP = {"options": {"x264-params": GOP_PARAMS}}
OPEN_GOP = {"options": {"x264-params": f"{GOP_PARAMS}:open-gop=1"}}
FAST_START = {"muxer": {"movflags": "faststart"}}
LOSSLESS = {"codec": "libx264rgb", "options": {"qp": "0"}, "pix_fmt": "rgb24"}
CLIPS = {
    "closed.mp4": CLOSED_GOP,
    "open.mp4": OPEN_GOP,
    "open.mkv": OPEN_GOP,
    "open.ts": OPEN_GOP,
    "open.avi": OPEN_GOP,
    "open.flv": OPEN_GOP,
    "raw.h264": OPEN_GOP,
    "trimmed.mp4": OPEN_GOP | {"pts": range(-13, 27)},
    "fragments.mp4": OPEN_GOP | {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "live.mkv": CLOSED_GOP | {"muxer": {"live": "1"}},
    "one-keyframe.mp4": {"options": {"x264-params": "scenecut=0"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=10:bframes=0:scenecut=0"}},
    "interlaced.mp4": {"options": {"x264-params": f"{GOP_PARAMS}:interlaced=1"}},
    "10-bit.mp4": CLOSED_GOP | {"pix_fmt": "yuv420p10le"},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": f"{GOP_PARAMS}:open-gop=1:log-level=none"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "10", "auto-alt-ref": "1", "lag-in-frames": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "10", "cpu-used": "8"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "10", "preset": "12"}},
    "uncompressed.avi": {"codec": "rawvideo", "pix_fmt": "bgr24"},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "gray.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "palette.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


def decode_sequentially(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def read_packet_spans(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def assert_reads_as(video, expected):
    assert (len(video), video.height, video.width, 3) == expected.shape
    np.testing.assert_array_equal(list(video.reversed_frames(len(video) - 1)), expected[::-1])
    for start in range(0, len(video), 3):
        np.testing.assert_array_equal(list(video.frames(start)), expected[start:])
        np.testing.assert_array_equal(list(video.reversed_frames(start)), expected[start::-1])


@pytest.mark.parametrize("name", CLIPS)
def test_seeking_in_both_directions_matches_sequential_decoding(encode_video, make_frames, name):
    path = encode_video(name, make_frames(), **CLIPS[name])
    video = open_video(path)
    assert len(video) == (27 if name == "trimmed.mp4" else 40)
    assert_reads_as(video, decode_sequentially(path))
    tolerance = 0.01 if name.endswith(".gif") else 0.001
    np.testing.assert_allclose(video.times, np.arange(len(video)) / 30, atol=tolerance)


def test_seek_points_are_the_frames_that_decode_independently(encode_video, make_frames):
    assert open_video(encode_video("closed.mp4", make_frames(), **CLOSED_GOP)).seek_points == [0, 10, 20, 30]
    assert list(open_video(make_frames(3)).seek_points) == [0, 1, 2]


def test_odd_sizes_are_read_exactly(encode_video, make_frames):
    frames = make_frames(5, 67, 101)
    assert_reads_as(open_video(str(encode_video("odd.mp4", frames, **LOSSLESS))), frames)


def test_recording_that_starts_between_keyframes_begins_at_the_next_keyframe(encode_video, make_frames):
    path = encode_video("late.ts", make_frames(), **CLOSED_GOP)
    expected = decode_sequentially(path)[10:]
    data, spans = path.read_bytes(), read_packet_spans(path)
    path.write_bytes(data[: spans[0][0]] + data[spans[4][0] :])
    assert_reads_as(open_video(path), expected)


@pytest.mark.parametrize(
    "name", ["open.mp4", "open.mkv", "open.ts", "mjpeg.avi", "one-keyframe.mp4", "raw.h264"]
)
def test_reading_backward_decodes_each_frame_about_once(encode_video, make_frames, monkeypatch, name):
    video = open_video(encode_video(name, make_frames(200), **CLIPS[name]))
    decoded, decode = [], Decoder._decode

    def record_decoded(*arguments):
        for frame in decode(*arguments):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(Decoder, "_decode", record_decoded)
    assert sum(1 for _ in video.reversed_frames(199)) == 200
    assert 200 <= len(decoded) <= 220


def test_long_gop_is_buffered_on_disk_after_the_transform(encode_video, make_frames, measure_memory):
    frames = make_frames(150)
    video = open_video(encode_video("long.mp4", frames, **LOSSLESS))
    actual = video.reversed_frames(149, lambda frame: frame[::2] / 255)
    expected = (frame[::2] / 255 for frame in frames[::-1])
    matches, peak = measure_memory(lambda: list(map(np.array_equal, actual, expected)))
    assert matches == [True] * 150
    assert peak < 20 * (frames[0, ::2] / 255).nbytes


@pytest.mark.parametrize("name", ["variable.mp4", "variable.mkv"])
def test_variable_rate_keeps_every_frame_and_its_time(encode_video, make_frames, name):
    pts = [*range(10), *range(10, 60, 5)]
    video = open_video(encode_video(name, make_frames(20), pts=pts, options={"bf": "0"}))
    np.testing.assert_allclose(video.times, np.array(pts) / 30, atol=0.001)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_tags_are_applied(encode_video, make_frames, degrees, mirrored):
    frames = make_frames(2)
    path = encode_video(
        "phone.mp4",
        frames,
        **LOSSLESS,
        edit=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    rotated = np.rot90(frames, degrees // 90, axes=(1, 2))
    assert_reads_as(open_video(path), rotated[:, :, ::-1] if mirrored else rotated)


def test_anamorphic_pixels_are_stretched_before_rotation(encode_video):
    def edit(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    frames = np.zeros((1, 48, 64, 3), np.uint8)
    frames[:, 8:12, 10:20] = 255
    video = open_video(encode_video("wide.mp4", frames, **LOSSLESS, edit=edit))
    assert (video.height, video.width) == (128, 48)
    rows, columns = np.nonzero(next(video.frames())[..., 0] > 127)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (88, 107, 8, 11)


@pytest.mark.parametrize("name", ["closed.mp4", "fragments.mp4", "open.mkv", "vp9.webm", "mjpeg.avi"])
@pytest.mark.parametrize("inside_a_packet", [False, True])
def test_truncated_file_raises_or_yields_its_complete_frames(
    encode_video, make_frames, name, inside_a_packet
):
    path = encode_video(name, make_frames(), **CLIPS[name] | (FAST_START if name == "closed.mp4" else {}))
    data, spans, expected = (
        path.read_bytes(),
        read_packet_spans(path),
        np.stack(list(open_video(path).frames())),
    )
    for packet_index in (22, 23, 25):
        offset, size = spans[packet_index]
        path.write_bytes(data[: offset + size // 2 if inside_a_packet else offset])
        video = open_video(path, partial=True)
        assert packet_index - 2 <= len(video) <= packet_index
        assert_reads_as(video, expected[: len(video)])
        with pytest.raises(InputError, match=f"truncated at frame {len(video)}"):
            open_video(path)


def test_trailing_data_is_ignored(encode_video, make_frames):
    path = encode_video("phone.mp4", make_frames())
    path.write_bytes(path.read_bytes() + b"a vendor trailer, not an MP4 box")
    assert len(open_video(path)) == 40


@pytest.mark.parametrize("kept_fraction", [0, 0.5], ids=["zeroed", "error-concealed"])
def test_corrupt_frame_index_is_reported_in_both_directions(encode_video, make_frames, kept_fraction):
    path = encode_video(
        "damaged.mp4", make_frames(40, 128, 128), options={"x264-params": "keyint=10:scenecut=0:bframes=0"}
    )
    offset, size = read_packet_spans(path)[20]
    data = bytearray(path.read_bytes())
    data[offset + int(kept_fraction * size) : offset + size] = bytes(size - int(kept_fraction * size))
    path.write_bytes(data)
    video = open_video(path)
    for frames in (video.frames(), video.reversed_frames(39)):
        with pytest.raises(InputError, match="damaged or truncated at frame 20"):
            list(frames)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("empty.mp4", b"", "is empty"),
        ("junk.mp4", b"not a video", "not a video"),
        ("notes.txt", b"Some notes about a video.\n" * 200, "not a video"),
        ("list.ffconcat", b"ffconcat version 1.0\nfile clip.ts\n", "playlist"),
        ("list.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nclip.ts\n#EXT-X-ENDLIST\n", "playlist"),
    ],
    ids=["empty", "junk", "text", "concat", "hls"],
)
def test_non_video_files_are_rejected(tmp_path, encode_video, make_frames, name, contents, cause):
    encode_video("clip.ts", make_frames(5))
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=cause):
        open_video(tmp_path / name)


def test_missing_file_and_empty_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        open_video(tmp_path / "missing.mp4")
    with pytest.raises(InputError, match="is a directory with no images"):
        open_video(tmp_path)


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(str(tmp_path / "audio.wav"), "w") as container:
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000).encode(frame))
    with pytest.raises(InputError, match="only audio"):
        open_video(tmp_path / "audio.wav")


def test_stream_without_frames_is_rejected(encode_video, make_frames):
    path = encode_video(
        "none.avi", make_frames(1)[:0], "mpeg4", edit=lambda stream: stream.container.start_encoding()
    )
    with pytest.raises(InputError, match="no frames"):
        open_video(path)


def test_path_is_not_parsed_as_a_protocol(tmp_path, encode_video, make_frames, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_video("clip.mp4", make_frames(5))
    with pytest.raises(InputError, match="No such file"):
        open_video("concat:clip.mp4")
    encode_video("concat:clip.mp4", make_frames(3))
    assert len(open_video("concat:clip.mp4")) == 3


def test_urls_and_playlists_open_no_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/clip.ts"
        playlist = tmp_path / "list.m3u8"
        playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n")
        for source in (url, playlist):
            with pytest.raises(InputError):
                open_video(source)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_array_is_read_in_both_directions_and_not_modified(make_frames):
    array = make_frames(7)
    video = open_video(array)
    next(video.frames())[:] = 0
    assert_reads_as(video, make_frames(7))
    np.testing.assert_array_equal(video.times, np.arange(7) / 30)
    for start in (-1, 7):
        with pytest.raises(InputError, match="frames 0 to 6"):
            video.frames(start)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 8, 8, 3), "c8"), ((8, 8, 3), "u1"), ((2, 3, 8, 8), "u1"), ((0, 8, 8, 3), "u1")]
)
def test_invalid_array_shapes_and_dtypes_are_rejected(shape, dtype):
    with pytest.raises(InputError, match=str(list(shape))[1:-1]):
        open_video(np.zeros(shape, dtype))


def test_arrays_need_neither_pyav_nor_jax():
    script = """
import sys, numpy
from jaxtrack.io import queries, render, tracks, video
list(video.open_video(numpy.zeros((2, 4, 4, 3), "uint8")).frames())
print(sorted({"av", "jax"} & set(sys.modules)))
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).strip() == "[]"


@pytest.mark.parametrize("first_pts", [0, 12, 5000], ids=["reset", "continuous", "jump"])
@pytest.mark.parametrize(
    ("suffix", "settings"),
    [
        (".ts", CLOSED_GOP),
        (".ts", CLIPS["hevc.mp4"]),
        (".ts", CLIPS["mpeg2.mpg"]),
        (".mpg", CLIPS["mpeg2.mpg"]),
    ],
    ids=["h264", "hevc", "mpeg2", "program stream"],
)
def test_concatenated_segments_are_one_video(encode_video, make_frames, suffix, settings, first_pts):
    frames = make_frames(24)
    first = encode_video(f"first{suffix}", frames[:12], **settings)
    second = encode_video(f"second{suffix}", frames[12:], pts=range(first_pts, first_pts + 12), **settings)
    expected = np.concatenate([decode_sequentially(first), decode_sequentially(second)])
    first.write_bytes(first.read_bytes() + second.read_bytes())
    video = open_video(first)
    assert_reads_as(video, expected)
    np.testing.assert_allclose(video.times, np.arange(24) / 30, atol=0.001)


def test_timestamps_may_wrap(encode_video, make_frames):
    wrap = 2**33 // 3000
    video = open_video(
        encode_video("wrap.ts", make_frames(24), pts=range(wrap - 12, wrap + 12), **CLOSED_GOP)
    )
    np.testing.assert_allclose(video.times, np.arange(24) / 30, atol=0.001)


@pytest.mark.parametrize("packet_index", [15, 19], ids=["within a group", "before a keyframe"])
def test_lost_transport_packets_are_still_reported(encode_video, make_frames, packet_index):
    options = {"x264-params": "keyint=10:scenecut=0:bframes=0", "qp": "2"}
    path = encode_video("lossy.ts", make_frames(30, 128, 128), options=options)
    data, offset = path.read_bytes(), read_packet_spans(path)[packet_index][0]
    path.write_bytes(data[: offset + 188] + data[offset + 2 * 188 :])
    assert packet_index - 1 <= open_video(path, partial=True).decode_error.frame <= packet_index


@pytest.mark.parametrize("name", ["clip.ts", "clip.m2ts"])
def test_transport_stream_that_ends_within_a_packet_is_truncated(encode_video, make_frames, name):
    path = encode_video(name, make_frames(), **CLIPS["hevc.mp4"])
    data, expected = path.read_bytes(), decode_sequentially(path)
    path.write_bytes(data + bytes(100))
    assert len(open_video(path)) == 40
    path.write_bytes(data[: read_packet_spans(path)[25][0] + 100])
    video = open_video(path, partial=True)
    assert 20 <= video.decode_error.frame <= 25
    np.testing.assert_array_equal(list(video.frames()), expected[: len(video)])


def test_raw_stream_reports_its_assumed_rate(encode_video, make_frames):
    path = encode_video("camera.mjpeg", make_frames(3), **CLIPS["mjpeg.avi"])
    video = open_video(path)
    assert f"{1 / video.times[1]:g} frames per second was assumed" in video.notes[0]
    assert (
        open_video(path, fps=10).notes == open_video(encode_video("stated.h264", make_frames(3))).notes == ()
    )


def test_reading_backward_uses_bounded_temporary_space(encode_video, make_frames, monkeypatch):
    frames, sizes = make_frames(), []
    video = open_video(encode_video("one-keyframe.mp4", frames, **LOSSLESS))

    def create_buffer(shape, dtype):
        sizes.append(np.prod(shape))
        return DiskArray(shape, dtype)

    monkeypatch.setattr("jaxtrack.io.video.file.DiskArray", create_buffer)
    monkeypatch.setattr("jaxtrack.io.video.file.MAX_REVERSE_BUFFER_BYTES", frames[:7].nbytes)
    np.testing.assert_array_equal(list(video.reversed_frames(39)), frames[::-1])
    assert max(sizes) == frames[:7].nbytes


def add_clean_aperture(path, width, height, x_offset, y_offset):
    """Insert a `clap` box before `avcC`. The offsets are from the center, and `moov` ends the file."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    position = data.rindex(b"moov") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = data.index(name, position) - 4
        struct.pack_into(">I", data, position, struct.unpack_from(">I", data, position)[0] + len(box))
    position = data.index(b"avcC", position) - 4
    path.write_bytes(data[:position] + box + data[position:])


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_the_container_crop_is_applied_before_rotation(encode_video, make_frames, suffix, degrees):
    frames = make_frames(3)
    path = encode_video(
        "cropped.mov", frames, **LOSSLESS, edit=lambda stream: stream.set_display_rotation(degrees)
    )
    add_clean_aperture(path, 48, 32, 3, -5)
    if suffix == ".mkv":  # Remuxing converts the box to PixelCrop elements.
        with av.open(str(path)) as source, av.open(str(path := path.with_suffix(suffix)), "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                target.mux(packet)
    video = open_video(path)
    assert_reads_as(video, np.rot90(frames[:, 3:35, 11:59], degrees // 90, axes=(1, 2)))
    assert video.stored_size == (video.height, video.width)
    assert_reads_as(video.open_uncropped(), np.rot90(frames, degrees // 90, axes=(1, 2)))


@pytest.mark.parametrize("is_cropped", [False, True])
@pytest.mark.parametrize("degrees", [0, 90])
def test_anamorphic_positions_convert_to_stored_pixels(encode_video, degrees, is_cropped):
    def edit(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    frames = np.zeros((1, 48, 64, 3), np.uint8)
    frames[:, 10:14, 20:30] = 200
    path = encode_video("wide.mov", frames, **LOSSLESS, edit=edit)
    if is_cropped:
        add_clean_aperture(path, 48, 32, 0, 0)
    stored = np.rot90(frames[0, 8:40, 8:56] if is_cropped else frames[0], degrees // 90)
    video = open_video(path)
    assert (video.stored_size, video.pixel_aspect) == (stored.shape[:2], 0.5 if degrees else 2)
    center = np.argwhere(next(video.frames())[..., 0] > 100).mean(axis=0)
    stored_center = (center + 0.5) * video.stored_size / (video.height, video.width) - 0.5
    np.testing.assert_allclose(stored_center, np.argwhere(stored[..., 0]).mean(axis=0))


@pytest.mark.parametrize(("matrix", "name"), [("YCgCo", "YCgCo"), ("ictcp", "ICtCp")])
def test_unsupported_color_matrix_is_rejected_by_name(encode_video, make_frames, matrix, name):
    path = encode_video("matrix.mp4", make_frames(2), options={"x264-params": f"colormatrix={matrix}"})
    with pytest.raises(InputError, match=f"the {name} color matrix"):
        open_video(path)


def test_tracks_made_before_the_container_crop_was_applied_still_render(encode_video, make_frames):
    path = encode_video("cropped.mov", make_frames(3), **LOSSLESS)
    tracks = jaxtrack.Tracker(ShiftModel(), {"gain": np.float32(1)}).track(path, [[0, 5, 5]])
    add_clean_aperture(path, 48, 32, 3, -5)
    frames = list(draw_frames(path, dataclasses.replace(tracks, fingerprint=None)))
    assert np.shape(frames) == (3, *tracks.size, 3) != (3, 32, 48, 3)
