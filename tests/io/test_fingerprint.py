"""Tracks recognize their video by its content."""

import dataclasses
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from support import IndependentShiftModel

from data_pipeline.slide import slide
from jaxtrack import DamagedError, InputError, Tracker, Tracks
from jaxtrack.io.video import ArrayVideo, open_video
from jaxtrack.io.video.display import DisplayTransform
from jaxtrack.io.video.writer import write_video

pytestmark = pytest.mark.usefixtures("chdir_tmp_path")
CLIP = slide(20)
MODEL = IndependentShiftModel(span=1, stride=1)


def track_and_reload(video, **options):
    Tracker(MODEL, MODEL.init(None)).track(video, [[options.get("start", 0), 1, 1]], **options).save("t.npz")
    return Tracks.load("t.npz")


def assert_refused(tracks, video, message="another video"):
    with pytest.raises(InputError, match=message):
        tracks.check_video(video)


def remux(source, target):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux(video=0):
            if packet.size:
                packet.stream = stream
                writer.mux(packet)


def test_copies_remuxes_and_arrays_of_the_video_pass():
    write_video("a.mp4", CLIP)
    tracks = track_and_reload("a.mp4")
    shutil.copy("a.mp4", "renamed.mp4")
    remux("a.mp4", "a.mkv")
    remux("a.mp4", "a.ts")
    frames = np.stack(list(open_video("a.mp4").frames()))
    noise = np.random.default_rng(0).integers(-2, 3, frames.shape)
    rounded = [(frames + offset).clip(0, 255).astype(np.uint8) for offset in (noise, np.full(3, -2))]
    for video in ["a.mp4", Path("renamed.mp4"), "a.mkv", "a.ts", frames, *rounded]:
        tracks.check_video(video)
    track_and_reload(frames).check_video("a.mp4")
    track_and_reload(CLIP).check_video("a.mp4")


def test_other_videos_of_the_same_size_and_length_are_refused():
    tracks = track_and_reload(CLIP)
    assert_refused(tracks, slide(20, seed=1), "frame 0 of the array")
    assert_refused(tracks, CLIP[[0] * 20], "frame 1 ")
    assert_refused(tracks, CLIP[[*range(13), 12, *range(14, 20)]], "frame 13 ")
    assert_refused(tracks, CLIP // 2)
    assert_refused(tracks, CLIP[:19], "20 frames of 128 × 96")


def test_a_small_object_distinguishes_two_clips_of_a_fixed_camera():
    background = np.tile(slide(1, 270, 480), (3, 4, 4, 1))

    def add_dot(step):
        clip = background.copy()
        for index, frame in enumerate(clip):
            frame[500:509, 900 + step * index : 909 + step * index] = 255
        return clip

    assert_refused(track_and_reload(add_dot(6)), add_dot(-6), "frame 1 ")


def test_a_file_with_the_same_name_size_and_modification_time_is_refused():
    def write_stack(frames):
        tifffile.imwrite("a.tif", frames, photometric="rgb")
        os.utime("a.tif", (1e9, 1e9))

    write_stack(CLIP)
    tracks = track_and_reload("a.tif")
    write_stack(CLIP[::-1])
    assert_refused(tracks, "a.tif")


def test_the_fingerprint_decodes_few_frames(monkeypatch):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, {"g": "15"}, width=128, height=96)
        for frame in np.tile(CLIP, (8, 1, 1, 1)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    shutil.copy("a.mp4", "copy.mp4")
    video, copy = open_video("a.mp4"), open_video("copy.mp4")
    decoded, convert = [], DisplayTransform.convert_frame
    monkeypatch.setattr(DisplayTransform, "convert_frame", lambda *args: decoded.append(1) or convert(*args))
    monkeypatch.setattr("jaxtrack.io.fingerprint.MAX_SAMPLES", 8)
    tracks = track_and_reload(video)
    tracks.check_video(video)
    assert len(decoded) == 160
    tracks.check_video(copy)
    assert len(decoded) == 160 + 8


def test_partial_tracks_accept_the_repaired_video_and_no_other():
    deep = CLIP[..., 0].astype(np.uint16) * 4
    deep[12:] += 700  # The lost frames widen the intensity range.
    truncated = ArrayVideo(deep[:12])
    truncated.decode_error = DamagedError(Path("a.tif"), 12)
    with pytest.raises(DamagedError) as raised:
        track_and_reload(truncated)
    tracks = raised.value.tracks
    tracks.check_video(truncated)
    tracks.check_video(deep)
    assert_refused(tracks, deep[::-1])
    assert_refused(tracks, deep[:11])


def test_read_options_and_stored_pixels_are_recorded():
    tifffile.imwrite("a.tif", CLIP[..., 0].astype(np.uint16) * 4, photometric="minisblack")
    tracks = track_and_reload(open_video("a.tif", fps=5.0, intensity_range=(400.0, 600.0)), start=3, end=9)
    assert (tracks.read_options["fps"], list(tracks.read_options["intensity_range"])) == (5, [400, 600])
    tracks.check_video(shutil.copy("a.tif", "copy.tif"))
    dataclasses.replace(tracks, pixel_aspect=2.0, stored_size=(96, 64)).save("wide.npz")
    wide = Tracks.load("wide.npz")
    assert (tracks.pixel_aspect, wide.pixel_aspect, wide.stored_size) == (1, 2, (96, 64))


def test_a_released_file_accepts_any_video_of_its_size_and_length():
    tracks = Tracks.load(Path(__file__).with_name("format-1.npz"))
    assert (tracks.pixel_aspect, tracks.stored_size, tracks.read_options) == (1, None, {})
    tracks.check_video(slide(3, 48, 64))
    assert_refused(tracks, slide(4, 48, 64))
