"""Open a local video file with FFmpeg, and decode its packets."""

import itertools
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.io.video.base import check_frame_size

# FFmpeg also demuxes text files, and playlists that refer to other files.
NON_VIDEO_FORMATS = {"tty", "bin", "concat", "hls", "dash", "imf"}


class Decoder:
    """The decoder of one video stream of an open container."""

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        stream.codec_context.thread_type = "AUTO"

    def read_packets(self) -> Iterator[av.Packet]:
        """Iterate over the non-empty packets from the current position, in decoding order."""
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode_from_start(self, first_packet: int) -> Iterator[av.VideoFrame]:
        """Decode from packet index `first_packet`. The file must not have been read since it was opened."""
        return self._decode(itertools.islice(self.read_packets(), first_packet, None), first_packet)

    def decode_after_seek(
        self, first_packet: int, timestamp: int | None, offset: int, size: int
    ) -> Iterator[av.VideoFrame]:
        """Seek to `timestamp`, or to the byte `offset` if it is None, and decode from `first_packet`.

        The packet is identified by `offset` and `size`. Nothing is yielded if the seek passes it.
        """
        if timestamp is None:
            self.container.seek(offset, unsupported_byte_offset=True)
        else:
            self.container.seek(timestamp, stream=self.stream)
        packets = self.read_packets()
        for packet in packets:
            if (packet.pos, packet.size) == (offset, size):
                yield from self._decode(itertools.chain([packet], packets), first_packet)
            elif packet.pos is not None and packet.pos > offset:
                return

    def _decode(self, packets: Iterable[av.Packet], first_packet: int) -> Iterator[av.VideoFrame]:
        """Yield frames in display order, each with `pts` set to the index of its packet.

        A file's own timestamps may be missing, repeated or synthesized, so they can't identify a frame.
        """
        codec = self.stream.codec_context
        for packet_index, packet in enumerate(packets, first_packet):
            packet.pts = packet_index
            yield from codec.decode(packet)
        yield from codec.decode(None)


@contextmanager
def open_decoder(path: Path) -> Iterator[Decoder]:
    """Open the main video stream of a local file."""
    with _open_container(path) as container:
        if container.format.name in NON_VIDEO_FORMATS:
            raise InputError(f"{path} is text or a playlist, not a video.")
        cover_art = av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
        if not streams:
            contents = "only audio, no video" if container.streams.audio else "no frames"
            raise InputError(f"{path} has {contents}.")
        best_stream = container.streams.best("video")
        stream = next((stream for stream in streams if stream is best_stream), streams[0])
        if stream.codec_context is None:
            raise InputError(f"{path} uses a video codec that FFmpeg can't decode.")
        check_frame_size(path, stream.codec_context.height, stream.codec_context.width)
        yield Decoder(container, stream)


def _open_container(path: Path) -> av.container.InputContainer:
    with translate_os_errors(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path} is {kind}, not a video file.")
        if status.st_size == 0:
            raise InputError(f"{path} is empty.")
        path.open("rb").close()
    try:
        # The prefix prevents parsing `path` as a URL. The whitelist does so for references in the file.
        return av.open(f"file:{path}", "r", container_options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a video, or is damaged or truncated before frame 0.") from error
