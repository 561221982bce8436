"""Index a video file: each frame's packet and timestamp, and the keyframes at which decoding can start."""

from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float64, Int64, Shaped

from jaxtrack.errors import DamagedError, InputError
from jaxtrack.io.video.base import DEFAULT_FPS
from jaxtrack.io.video.decoder import Decoder, open_decoder
from jaxtrack.io.video.truncation import ends_within_ts_packet, is_truncated

UNKNOWN = np.iinfo(np.int64).min
PACKET_DTYPE = np.dtype(
    [(name, np.int64) for name in ("pts", "dts", "offset", "size")]
    + [(name, np.bool_) for name in ("key", "trimmed", "corrupt")]
)
MAX_TIMESTAMP_JUMP_SECONDS = 10
"""FFmpeg's default `dts_delta_threshold`: a longer jump in a joinable format is not elapsed time."""


@dataclass(frozen=True, eq=False)
class FrameIndex:
    """The result of `index_frames`, for P packets and T frames."""

    packets: Shaped[np.ndarray, " P"]
    """A `PACKET_DTYPE` record for each packet, in decoding order."""
    first_packet: int
    """The index of the first packet to decode: a recording may begin before its first keyframe."""
    frame_packets: Int64[np.ndarray, " T"]
    """Each frame's packet index."""
    times: Float64[np.ndarray, " T"]
    is_truncated: bool
    """If True, the index covers only the frames before the truncation."""
    assumed_fps: float | None
    """The rate from which `times` was computed, if the file states none."""
    has_timestamp_resets: bool

    def find_keyframes(self) -> list[int]:
        """Return 0 and the indices of the frames that the file marks as seek targets."""
        packets = self.packets[self.frame_packets]
        seekable = packets["key"] & (packets["offset"] != UNKNOWN) & (packets["pts"] != UNKNOWN)
        seekable[0] = True
        return np.flatnonzero(seekable).tolist()

    def locate_packet(self, frame_index: int) -> tuple[int, int | None, int, int]:
        """Return the index, timestamp (None if ambiguous), byte offset and size of a keyframe's packet."""
        packet_index = int(self.frame_packets[frame_index])
        pts, dts, offset, size = self.packets[packet_index].item()[:4]
        if self.has_timestamp_resets:
            return packet_index, None, offset, size
        # Some formats seek by decoding time and some by display time; seeking too early is harmless.
        return packet_index, pts if dts == UNKNOWN else min(pts, dts), offset, size


def index_frames(path: Path) -> FrameIndex:
    """Read every packet of `path`, and decode them only if their metadata doesn't determine the frames."""
    with open_decoder(path) as decoder:
        # MPEG-TS, MPEG-PS and Ogg files stay valid when they are concatenated.
        is_joinable = bool(decoder.container.format.flags & av.format.Flags.ts_discont.value)
        packets, has_missing_data = _list_packets(decoder, is_joinable)
        container_format = decoder.container.format.name.split(",")[0]
        if not has_missing_data and container_format == "mpegts" and ends_within_ts_packet(path):
            packets, has_missing_data = packets[:-1], True  # The last frame may be incomplete.
        has_missing_data = has_missing_data or is_truncated(path, container_format)
        is_displayed = ~packets["trimmed"]
        is_predictable = not is_displayed.any() or (
            not is_joinable and _has_one_frame_per_packet(packets, container_format, decoder.stream)
        )
        time_base = float(decoder.stream.time_base or 0)
        fps = float(decoder.stream.guessed_rate or DEFAULT_FPS)
        is_rate_stated = _is_rate_stated(decoder)
        reorder_depth = decoder.stream.codec_context.reorder_depth

    first_packet = int(packets["key"].argmax()) if len(packets) else 0
    if is_predictable:
        order = np.argsort(packets["pts"])
        frame_packets = order[is_displayed[order]]
    else:
        frame_packets, has_decode_error = _index_by_decoding(path, first_packet, len(packets))
        has_missing_data |= has_decode_error
    if has_missing_data:  # A missing frame may precede the last decoded ones in display order.
        frame_packets = frame_packets[: max(len(frame_packets) - reorder_depth, 0)]
    if not len(frame_packets):
        raise DamagedError(path, 0) if has_missing_data else InputError(f"{path} has no frames.")
    segment_starts = _find_timestamp_resets(packets) if is_joinable else []
    frame_duration = round(1 / (fps * time_base)) if segment_starts else 0
    pts = _join_timestamps(packets["pts"], segment_starts, frame_duration)
    times = _compute_times(pts[frame_packets], time_base, fps)
    if is_joinable:
        times = _remove_time_jumps(times)
    assumed_fps = None if is_rate_stated else fps
    return FrameIndex(
        packets, first_packet, frame_packets, times, has_missing_data, assumed_fps, bool(segment_starts)
    )


def _list_packets(decoder: Decoder, is_joinable: bool) -> tuple[Shaped[np.ndarray, " P"], bool]:
    """Return the packets before the first corrupt one, and whether there is one."""
    records, has_read_error = bytearray(), False
    try:
        for packet in decoder.read_packets():
            fields = packet.pts, packet.dts, packet.pos, packet.size
            numbers = (UNKNOWN if field is None else field for field in fields)
            flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
            records += np.array((*numbers, *flags), PACKET_DTYPE).tobytes()
    except av.FFmpegError:
        has_read_error = True
    packets = np.frombuffer(records, PACKET_DTYPE)
    for index in np.flatnonzero(packets["corrupt"]).tolist():
        # Where MPEG-TS segments join, the continuity counter restarts, and FFmpeg flags one of the two
        # packets before the new segment's keyframe. If data is really missing there, the decoder reports it.
        if not (is_joinable and packets["key"][index + 1 : index + 3].any()):
            return packets[:index], True
    return packets, has_read_error


def _is_rate_stated(decoder: Decoder) -> bool:
    """Return False for a raw stream without timing in its bitstream, for which FFmpeg invents a rate."""
    container_format = decoder.container.format
    has_no_timestamps = container_format.flags & av.format.Flags.no_timestamps.value
    is_raw = has_no_timestamps or container_format.name.endswith("_pipe")
    return not is_raw or bool(decoder.stream.codec_rate)


def _find_timestamp_resets(packets: Shaped[np.ndarray, " P"]) -> list[int]:
    """Return the indices of the packets at which the clock restarts or wraps."""
    known = np.flatnonzero(packets["dts"] != UNKNOWN)
    steps = np.diff(packets["dts"][known])
    return known[1:][(steps < 0) | ((steps == 0) & packets["key"][known[1:]])].tolist()


def _remove_time_jumps(times: Float64[np.ndarray, " T"]) -> Float64[np.ndarray, " T"]:
    """Shorten each jump to the median frame interval. The long intervals of a time-lapse are kept."""
    steps = np.diff(times, prepend=times[0])
    interval = np.median(steps[1:]) if len(times) > 1 else 0.0
    is_jump = steps > max(MAX_TIMESTAMP_JUMP_SECONDS, 10 * interval)
    return times - np.cumsum(np.where(is_jump, steps - interval, 0.0))


def _join_timestamps(
    pts: Int64[np.ndarray, " P"], segment_starts: list[int], frame_duration: int
) -> Int64[np.ndarray, " P"]:
    """Return `pts` with each segment shifted to start `frame_duration` ticks after the previous one."""
    joined, next_start = pts.copy(), None
    for segment in np.split(joined, segment_starts):
        if (is_known := segment != UNKNOWN).any():
            if next_start is not None:
                segment[is_known] += next_start - segment[is_known].min()
            next_start = segment[is_known].max() + frame_duration
    return joined


def _has_one_frame_per_packet(
    packets: Shaped[np.ndarray, " P"], container_format: str, stream: av.VideoStream
) -> bool:
    """Return whether each untrimmed packet decodes to one frame, in timestamp order.

    That fails with interlaced fields, VP8's invisible frames, AVI's synthesized timestamps, and frames
    that refer to others from before the file's start.
    """
    codec, pts = stream.codec_context, packets["pts"]
    if (pts == UNKNOWN).any() or len(np.unique(pts)) < len(pts):
        return False
    if packets["key"].all() and codec.codec.intra_only:
        return True
    return bool(
        container_format in ("mov", "matroska")
        and codec.codec.canonical_name in ("h264", "hevc", "av1", "vp9", "mpeg4", "ffv1")
        and codec.field_order <= 1  # Unknown or progressive.
        and packets["key"][0]
        and (pts[~packets["trimmed"]] >= pts[0]).all()
    )


def _index_by_decoding(
    path: Path, first_packet: int, packet_count: int
) -> tuple[Int64[np.ndarray, " T"], bool]:
    """Return each frame's packet index up to the first decode error, and whether there is one."""
    frame_packets, has_decode_error = [], False
    with open_decoder(path) as decoder:
        try:
            for frame in decoder.decode_from_start(first_packet):
                if has_decode_error := frame.is_corrupt or frame.pts is None or frame.pts >= packet_count:
                    break
                frame_packets.append(frame.pts)
        except av.FFmpegError:
            has_decode_error = True
    return np.array(frame_packets, np.int64), has_decode_error


def _compute_times(pts: Int64[np.ndarray, " T"], time_base: float, fps: float) -> Float64[np.ndarray, " T"]:
    """Return seconds from the first frame. Missing timestamps are interpolated, or extrapolated at `fps`."""
    indices = np.arange(len(pts))
    known = indices[pts != UNKNOWN]
    if not known.size:
        return indices / fps
    # Sorted, because AVI stamps frames in decoding order.
    seconds = (np.sort(pts[known]) - pts[known].min()) * time_base
    if seconds[-1] == 0:
        return indices / fps
    times = np.interp(indices, known, seconds) + (indices - indices.clip(known[0], known[-1])) / fps
    return times - times[0]
