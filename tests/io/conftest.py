import os
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from jaxtrack.io.tracks import Tracks


@pytest.fixture(scope="session")
def make_frames():
    """Return a function that makes distinct frames of a smooth, translating texture."""
    noise = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    texture = cv2.resize(noise, (480, 288), interpolation=cv2.INTER_CUBIC)

    def make(frame_count=40, height=48, width=64):
        return np.stack([texture[t : t + height, 2 * t : 2 * t + width] for t in range(frame_count)])

    return make


@pytest.fixture(scope="session")
def measure_memory():
    """Return a function that calls its argument and returns (result, peak bytes traced by tracemalloc)."""

    def measure(function):
        tracemalloc.start()
        try:
            return function(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


@pytest.fixture
def encode_video(tmp_path):
    """Return a function that encodes with PyAV only. `pts` is in 1/30 s, and `edit` modifies the stream."""

    def write(
        name, frames, codec="libx264", options=None, *, pix_fmt="yuv420p", pts=None, muxer=None, edit=None
    ):
        path = tmp_path / name
        with av.open(f"file:{path}", "w", container_options=muxer or {}) as container:
            stream = container.add_stream(codec, 30, options or {})
            stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
            stream.codec_context.pix_fmt = pix_fmt
            if edit:
                edit(stream)
            for index, image in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
                frame.pts, frame.time_base = pts[index] if pts else index, Fraction(1, 30)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        if hasattr(os, "sched_setscheduler"):  # As root, SVT-AV1 leaves this thread at real-time priority.
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        return path

    return write


@pytest.fixture(scope="session")
def make_tracks():
    """Return a function that makes `Tracks` from `xy` [T, N, 2]. Keywords override the other fields."""

    def make(xy, **fields):
        xy = np.asarray(xy, np.float32)
        frame_count, point_count = xy.shape[:2]
        defaults = {
            "xy": xy,
            "visible": np.ones((frame_count, point_count), bool),
            "confidence": np.ones((frame_count, point_count), np.float32),
            "queries": np.pad(xy[0], ((0, 0), (1, 0))),
            "query_point": np.arange(point_count, dtype=np.int32),
            "times": np.arange(frame_count) / 30,
            "names": tuple(map(str, range(point_count))),
            "size": (48, 64),
            "model": "test",
            "settings": {},
        }
        return Tracks(**defaults | fields)

    return make
