"""Writing an MP4 file that keeps another video's timing, with PyAV."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.errors import UserError
from jaxdet.extras import import_extra
from jaxdet.tracking.frames import Frame, Video

# With no B-frames, packets come out in the order that frames went in.
_X264 = {"preset": "veryfast", "crf": "23", "bf": "0"}
_BT601 = 6  # FFmpeg's number for the matrix that converts RGB here; untagged, players guess another for HD


class VideoWriter:
    """H.264 that browsers play. That needs even sides, so an odd one gains a copy of its last row or column."""

    def __init__(self, path: Path, like: Video) -> None:
        self._av = import_extra("av", extra="video", purpose="writing a video")
        self._path, self._like = path, like
        self._container: Any = None
        self._lengths: dict[int, int] = {}  # of the frames inside the encoder, by their start
        self._converter = self._av.video.reformatter.VideoReformatter()

    def write(self, frame: Frame) -> None:
        """Adds the next frame."""
        height, width = frame.pixels.shape[:2]
        odd = [(0, height % 2), (0, width % 2), (0, 0)]
        pixels = np.pad(frame.pixels, odd, "edge") if height % 2 or width % 2 else frame.pixels
        picture = self._av.VideoFrame.from_ndarray(pixels, "rgb24")
        picture = self._converter.reformat(picture, format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG")
        picture.pts, picture.time_base = frame.start, self._like.tick
        self._lengths[frame.start] = frame.length
        if self._container is None:
            self._start(picture.width, picture.height)
        self._encode(picture)

    def close(self) -> None:
        """Finishes the file. With no frames there is none."""
        if self._container is not None:
            with self._container:
                self._encode(None)

    def _start(self, width: int, height: int) -> None:
        self._container = self._av.open(f"file:{self._path.absolute()}", "w", "mp4", {"movflags": "+faststart"})
        rate = Fraction(self._like.frame_rate).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, _X264)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.colorspace = width, height, "yuv420p", _BT601
        codec.time_base, codec.sample_aspect_ratio = self._like.tick, self._like.pixel_aspect

    def _encode(self, picture: Any) -> None:
        try:
            for packet in self._stream.encode(picture):
                packet.duration = self._lengths.pop(packet.pts)  # the last one's decides the video's length
                self._container.mux(packet)
        except self._av.FFmpegError as error:
            self._path.unlink(missing_ok=True)  # it would not play
            if isinstance(error, OSError):  # such as a full disk, which the other files share
                raise
            raise UserError(
                f"{self._path.name}: cannot be encoded ({error.strerror}); --no_video leaves it out"
            ) from None
