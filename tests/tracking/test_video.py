import sys
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from jaxdet.errors import UserError
from jaxdet.tracking import open_video
from jaxdet.tracking.encoding import VideoWriter
from tests.tracking.scenes import pictures, timing, write_video

FRAMES = pictures(12)


def copied(source, path):
    video = open_video(source)
    with closing(VideoWriter(path, video)) as writer:
        for frame in video:
            writer.write(frame)
    return path


def assert_shows(path, expected):
    pixels = np.array([frame.pixels for frame in open_video(path)], int)
    assert pixels.shape == np.shape(expected) and np.abs(pixels - expected).mean(axis=(1, 2, 3)).max() < 6


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_phones_video_comes_upright(tmp_path, quarters, mirror):
    source = write_video(tmp_path / "phone.mov", FRAMES[:2], turn=(90 * quarters, mirror))
    upright = np.rot90(FRAMES[:2], quarters, axes=(1, 2))[:, :, :: -1 if mirror else 1]
    assert_shows(source, upright)
    assert_shows(copied(source, tmp_path / "copy.mp4"), upright)


def test_odd_sides_gain_a_pixel_when_written(tmp_path):
    odd = pictures(3, 47, 63)
    assert_shows(source := write_video(tmp_path / "odd.mp4", odd), odd)
    assert_shows(copied(source, tmp_path / "copy.mp4"), np.pad(odd, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ntsc.mp4", {"rate": Fraction(30000, 1001)}),
        ("variable.mp4", {"starts": [0, 20, 50, 400, 410, 500, 533, 566, 1500, 1600, 1700, 1800, 2750]}),
        ("a:b %03d é.mkv", {"rate": Fraction(25, 2)}),
        ("slow.avi", {"rate": Fraction(1, 2), "codec": "mpeg4"}),
        ("late_start.ts", {"rate": 25}),
        ("web.webm", {"codec": "libvpx"}),
    ],
)
def test_a_copy_keeps_every_frames_time_and_the_length(tmp_path, name, options):
    source = write_video(tmp_path / name, FRAMES, **options)
    expected = np.divide(options.get("starts", 0), 1000) + np.arange(13) / float(options.get("rate", 10)) * (
        "starts" not in options
    )
    starts, length = timing(copied(source, tmp_path / "copy.mp4"))
    np.testing.assert_allclose([*starts, length], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("camera.mjpeg", "mjpeg", "yuvj420p"),
        ("animation.apng", "apng", "rgb24"),
        ("old.rm", "rv20", "yuv420p"),
        ("old.swf", "flv", "yuv420p"),
        ("recording.wtv", "mpeg2video", "yuv420p"),
    ],
)
def test_uncommon_containers_are_decoded(tmp_path, name, codec, pixel_format):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pixel_format)
        for pixels in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    assert_shows(tmp_path / name, FRAMES)
    assert len(timing(copied(tmp_path / name, tmp_path / "copy.mp4"))[0]) == len(FRAMES)


def test_metadata_that_is_not_utf8_is_ignored(tmp_path):
    with av.open(path := tmp_path / "titled.avi", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("mpeg4", 25, width=64, height=48)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")) + stream.encode(None))
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert len(list(open_video(path))) == 1


def test_a_stream_with_no_times_is_evenly_spaced(tmp_path):
    starts, length = timing(copied(write_video(tmp_path / "raw.h264", FRAMES, rate=25), tmp_path / "copy.mp4"))
    np.testing.assert_allclose([*starts, length], np.arange(13) / 25, atol=1e-3)


def test_a_rate_that_is_only_the_clocks_is_measured(tmp_path):
    path = write_video(tmp_path / "browser.mkv", FRAMES, rate=1000, starts=list(range(0, 650, 50)))
    assert open_video(path).frame_rate == pytest.approx(20)


def test_sound_that_outlasts_the_pictures_is_no_fault(tmp_path):
    with av.open(tmp_path / "sound.mkv", "w") as container:
        video, sound = container.add_stream("mpeg4", 10), container.add_stream("pcm_s16le", 8000, layout="mono")
        video.codec_context.width, video.codec_context.height = 64, 48
        container.mux(video.encode(av.VideoFrame.from_ndarray(FRAMES[0], "rgb24")) + video.encode(None))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode(None))
    assert len(list(open_video(tmp_path / "sound.mkv"))) == 1


@pytest.mark.parametrize("share", [0.5, 0.9])
@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.flv"])
def test_a_cut_off_file_gives_its_frames_and_then_its_fault(tmp_path, name, share):
    noise = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8)
    path = write_video(tmp_path / name, noise, options={"movflags": "faststart"} if "mp4" in name else None)
    assert len(list(open_video(path))) == 40
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    frames = []
    with pytest.raises(UserError, match=f"{name}: .*cut off"):
        frames.extend(open_video(path))
    assert 40 * share - 8 < len(frames) < 40


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,-1,1,2,3,4,1\n" * 100,
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
    ids=["empty", "text", "concat", "playlist"],
)
@pytest.mark.parametrize("name", ["video.mp4", "video.m3u8", "video.txt"])
def test_only_the_named_file_is_opened(tmp_path, name, text):
    write_video(tmp_path / "other.ts", FRAMES)
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="not a video file"):
        open_video(tmp_path / name)


def test_a_protocol_is_taken_for_a_files_name(tmp_path):
    with pytest.raises(UserError, match="give a local video file"):
        open_video(f"concat:{write_video(tmp_path / 'other.ts', FRAMES)}")


def test_a_folder_is_in_natural_order(tmp_path):
    (folder := tmp_path / "img1").mkdir()
    for number, pixels in enumerate(FRAMES):
        Image.fromarray(pixels).save(folder / f"{'Ff'[number % 2]}rame{number}.png")
    (folder / "._frame1.png").write_bytes(b"")
    assert open_video(folder).frame_rate == 30
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=7.5\n")
    assert_shows(tmp_path, FRAMES)
    assert timing(copied(folder, tmp_path / "copy.mp4"))[1] == pytest.approx(12 / 7.5)
    Image.new("RGB", (9, 8)).save(folder / "frame99.png")
    with pytest.raises(UserError, match=r"frame99.png: 9x8 pixels, but the frames before it are 64x48"):
        list(open_video(folder))


def test_a_missing_extra_gives_the_line_that_installs_it(tmp_path, monkeypatch):
    path = write_video(tmp_path / "video.mp4", FRAMES[:1])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r'pip install "jaxdet\[video\]"'):
        open_video(path)
