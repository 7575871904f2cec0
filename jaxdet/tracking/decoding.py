"""Reading video files, with PyAV."""

import itertools
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.data import limits
from jaxdet.data.problems import naming
from jaxdet.errors import UserError
from jaxdet.extras import import_extra
from jaxdet.tracking.frames import DEFAULT_RATE, Frame

# FFmpeg goes by a file's content. These formats name other files or network streams, or render a text file as video.
_INDIRECT_FORMATS = {"concat", "hls", "dash", "webm_dash_manifest", "imf", "image2", "sdp", "rtp", "rtsp", "vobsub"}
_SCRIPT_AND_TEXT_FORMATS = {"avisynth", "vapoursynth", "lavfi", "tty", "bin", "xbin", "adf", "idf"}
_PROBED = 100  # frames
_SLACK_SECONDS, _SLACK_FRAMES = 0.25, 2  # that a whole file may end before its declared length


class VideoFile:
    """The main video stream of a local file, upright. If its size changes, later frames are scaled to the first's."""

    def __init__(self, path: Path) -> None:
        self.path, self._av = path, import_extra("av", extra="video", purpose="reading a video")
        with self._open() as container:
            stream = self._stream(container)
            self.frame_rate = _frame_rate(container, stream)
            self.tick = Fraction(stream.time_base.numerator, stream.time_base.denominator)
            self.length = stream.frames or round((container.duration or 0) / self._av.time_base * self.frame_rate)
            aspect = stream.sample_aspect_ratio
            self._stored_aspect = Fraction(aspect.numerator, aspect.denominator) if aspect else Fraction(1)
        self.pixel_aspect = self._stored_aspect

    def __iter__(self) -> Generator[Frame]:
        usual = max(round(1 / (self.frame_rate * self.tick)), 1)
        converter, origin, last = self._av.video.reformatter.VideoReformatter(), 0, None
        for frame in self._decoded():
            if last is None:
                size, matrix, origin = (frame.width, frame.height), _display_matrix(frame), frame.pts or 0
                self.pixel_aspect = self._stored_aspect ** (-1 if _swaps_axes(matrix) else 1)
            start = 0 if frame.pts is None else frame.pts - origin
            if last is not None and start <= last.start:  # some containers have no times, or reset them
                start = last.start + last.length
            pixels = converter.reformat(frame, *size, format="rgb24").to_ndarray()
            yield (last := Frame(_upright(pixels, matrix), start, frame.duration or usual))

    def _open(self) -> Any:
        formats = set(self._av.formats_available) - _INDIRECT_FORMATS - _SCRIPT_AND_TEXT_FORMATS
        options = {"protocol_whitelist": "file", "format_whitelist": ",".join(sorted(formats))}
        try:
            return self._av.open(f"file:{self.path.absolute()}", container_options=options)
        except self._av.FFmpegError as error:
            if isinstance(error, OSError):
                raise UserError(f"{self.path}: cannot be read: {error.strerror}") from None
            raise UserError(
                f"{self.path}: not a video file that FFmpeg decodes, or a playlist, or a file that was cut off before "
                "its index was written"
            ) from None

    def _stream(self, container: Any) -> Any:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None or stream.disposition & stream.disposition.attached_pic:
            raise UserError(f"{self.path}: has no video stream that can be decoded")
        with naming(self.path):
            limits.check_pixels(stream.codec_context.height, stream.codec_context.width)
        return stream

    def _decoded(self) -> Iterator[Any]:
        """Every frame that can be decoded. A fault is raised after the last, so that one glitch loses no more."""
        count, damaged_at, reached = 0, None, 0.0
        with self._open() as container:
            stream = self._stream(container)
            for packet in self._packets(container):
                if packet is not None and (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, float((time + (packet.duration or 0)) * packet.time_base))
                if packet is not None and packet.stream.index != stream.index:
                    continue
                try:
                    frames, damaged = stream.decode(packet), packet is not None and packet.is_corrupt
                except self._av.FFmpegError:
                    frames, damaged = [], True
                if damaged_at is None and (damaged or any(frame.is_corrupt for frame in frames)):
                    damaged_at = count + 1
                count += len(frames)
                yield from frames
            if self._is_short(container, stream, reached):
                raise UserError(f"{self.path}: the file is cut off after frame {count:,}, before its declared end")
        if damaged_at is not None:
            raise UserError(f"{self.path}: the file is damaged or cut off near frame {damaged_at:,}")
        if not count:
            raise UserError(f"{self.path}: has no frames")

    def _packets(self, container: Any) -> Iterator[Any]:
        """Those of all streams, and then None, which empties a decoder."""
        try:
            yield from (packet for packet in container.demux() if packet.size)
        except self._av.FFmpegError as error:
            yield None
            raise UserError(f"{self.path}: the file is damaged or cut off ({error.strerror})") from None
        yield None

    def _is_short(self, container: Any, stream: Any, reached: float) -> bool:
        if any(entry.pos + entry.size > container.size for entry in stream.index_entries[-1:]):
            return True
        # FFmpeg shortens a cut AVI's duration to fit, but its number of frames, which counts ticks, stays.
        declared = (container.duration or 0) / self._av.time_base
        declared = float(stream.frames * self.tick) if container.format.name == "avi" else declared
        return reached > 0 and declared - reached > max(_SLACK_SECONDS, _SLACK_FRAMES / self.frame_rate)


def _frame_rate(container: Any, stream: Any) -> float:
    """The declared rate, unless it is missing or is the clock's, as in browsers' recordings. Then it is measured."""
    declared = float(stream.average_rate or 0)
    if 0 < declared < 1000:
        return declared
    times = sorted({packet.pts for packet in itertools.islice(container.demux(stream), _PROBED)} - {None})
    return float((len(times) - 1) / ((times[-1] - times[0]) * stream.time_base)) if times[1:] else DEFAULT_RATE


def _display_matrix(frame: Any) -> np.ndarray:
    """What a phone stores in place of turning the pixels: a shown point is the stored `(x, y)` times this."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]


def _swaps_axes(matrix: np.ndarray) -> bool:
    return bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if _swaps_axes(matrix):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = (-1 if value < 0 else 1 for value in matrix.diagonal())
    return np.ascontiguousarray(pixels[::down, ::across])
