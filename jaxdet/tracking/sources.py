"""Opening a video of either kind, and reading it ahead."""

import itertools
import os
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from jaxdet.data.ahead import read_ahead
from jaxdet.errors import UserError
from jaxdet.tracking.decoding import VideoFile
from jaxdet.tracking.frames import DEFAULT_RATE, Frame, FrameFolder, Video, list_frames
from jaxdet.tracking.mot_files import sequence_info

_AHEAD = 3  # frames


def open_video(path: str | os.PathLike[str], *, frame_rate: float | None = None) -> Video:
    """A local video file or a folder of frames. Iterate over it for frames, whose `pixels` are upright RGB.

    `frame_rate` is a folder's, and defaults to that in a MOTChallenge `seqinfo.ini` beside it, or else to 30.
    """
    local = Path(os.path.expanduser(path))
    if frame_rate is not None and not 1e-3 <= frame_rate <= 1e6:
        raise UserError(f"the frame rate is {frame_rate}; it must be from 0.001 to a million")
    if local.is_dir():
        files = list_frames(local)
        return FrameFolder(files, frame_rate or sequence_info(files[0].parent).frame_rate or DEFAULT_RATE)
    if not local.is_file():
        raise UserError(f"{os.fspath(path)}: no such file or folder; give a local video file or a folder of frames")
    return VideoFile(local)


def frames_ahead(video: Video, faults: list[str]) -> Generator[Frame]:
    """The frames, decoded in another thread.

    A fault in the file ends them and is added to `faults`, so that later stages finish the frames that they hold.
    """

    def read(_: None) -> Frame | None:
        try:
            return next(frames, None)
        except UserError as error:
            faults.append(str(error))
            return None

    frames = iter(video)
    with closing(frames), closing(read_ahead(read, itertools.repeat(None), ahead=_AHEAD, threads=1)) as ahead:
        yield from iter(ahead.__next__, None)
