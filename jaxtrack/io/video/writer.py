"""Write frames as an H.264 MP4 file that browsers can play."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.files import write_atomically
from jaxtrack.io.video.base import DEFAULT_FPS, Frame

TICKS_PER_SECOND = 90_000
BT709 = 1
"""FFmpeg's code for the BT.709 matrix, transfer curve and primaries."""
OVERLAY_PRESET = "superfast"
"""Encodes twice as fast as the default, in 25% more space. `provenance` recognizes overlays by it."""


def write_video(
    path: str | Path,
    frames: Iterable[np.ndarray],
    times: Iterable[float] | None = None,
    *,
    preset: str = "veryfast",
) -> None:
    """Encode `frames` and write them to `path` atomically.

    Args:
        path: The output file, which is MP4 whatever its suffix.
        frames: uint8 [H, W, 3] RGB arrays of one size. An odd height or width is padded by one pixel.
        times: Each frame's timestamp in seconds. The default is 30 frames per second.
        preset: The x264 speed preset.
    """
    import av  # Only video files need PyAV.
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

    images = _pad_to_even_size(frames)
    first_image = next(images, None)
    if first_image is None:
        raise InputError(f"There are no frames to write to {path}.")
    timestamps = _compute_timestamps(
        (index / DEFAULT_FPS for index in itertools.count()) if times is None else times
    )
    reformatter = VideoReformatter()

    with (
        write_atomically(path) as temporary,
        av.open(f"file:{temporary}", "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        # With B-frames, MP4 misstates the length of a variable-rate clip, and players drop its end.
        options = {"bf": "0", "crf": "18", "preset": preset}
        stream = container.add_stream("libx264", DEFAULT_FPS, options)
        codec = stream.codec_context
        codec.height, codec.width = first_image.shape[:2]
        codec.pix_fmt = "yuv420p"
        codec.colorspace = codec.color_trc = codec.color_primaries = BT709
        codec.color_range = ColorRange.MPEG
        codec.time_base = stream.time_base = Fraction(1, TICKS_PER_SECOND)
        codec.thread_type = "FRAME"  # Encoding then overlaps with producing the next frame.
        for image in itertools.chain([first_image], images):
            frame = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(image, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.time_base = codec.time_base
            frame.pts, frame.duration = next(timestamps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _pad_to_even_size(frames: Iterable[np.ndarray]) -> Iterator[Frame]:
    """Pad the bottom and right edges to the even size that 4:2:0 chroma subsampling requires."""
    size = None
    for index, frame in enumerate(frames):
        size = size or frame.shape[:2]
        if frame.dtype != np.uint8 or frame.shape != (*size, 3) or not frame.size:
            raise InputError(
                "frames must be uint8 [H, W, 3] arrays of one size, "
                f"but frame {index} is {frame.dtype} {list(frame.shape)}."
            )
        yield cv2.copyMakeBorder(frame, 0, size[0] % 2, 0, size[1] % 2, cv2.BORDER_REPLICATE)


def _compute_timestamps(times: Iterable[float]) -> Iterator[tuple[int, int]]:
    """Yield each frame's (pts, duration) in ticks. The duration is the interval since the previous frame."""
    origin, previous = 0.0, None
    for time in times:
        if previous is None:
            origin, previous = float(time), -TICKS_PER_SECOND // DEFAULT_FPS
        tick = max(round((time - origin) * TICKS_PER_SECOND), previous + 1)
        yield tick, tick - previous
        previous = tick
    raise InputError("There are more frames than times.")
