"""Generated detections and videos."""

from fractions import Fraction

import av
import numpy as np

from jaxdet.structures import Detections


def crowd(seed, objects=10, frames=70):
    """Frames of `(boxes, scores, labels, features)`: two classes that cross, come, go, hide and score low."""
    random = np.random.default_rng(seed)
    start, speed = random.uniform(0, 160, (objects, 2)), random.normal(0, 1.5, (objects, 2))
    size, labels = random.uniform(40, 80, (objects, 2)), random.integers(0, 2, objects)
    looks, (first, last, hides) = random.normal(size=(objects, 8)), random.integers(-20, frames, (3, objects))
    scene = []
    for frame in range(frames):
        there = (frame >= first - 20) & (frame < last + 50) & ((frame < hides) | (frame > hides + 6))
        rows = random.permutation(np.flatnonzero(there & (random.random(objects) > 0.1) & (frame % 31 != 30)))
        corner = start + frame * speed
        boxes = np.hstack([corner, corner + size]) + random.normal(0, 2.5, (objects, 4))
        scores, features = 1 - random.random(objects) ** 3, looks + random.normal(0, 0.4, looks.shape)
        scene.append((boxes[rows].astype("f"), scores[rows].astype("f"), labels[rows], features[rows].astype("f")))
    return scene


def padded(scene, rows=16):
    """A scene as one `Detections` with a leading axis of frames. The padding is what must not matter."""

    def column(place, filler):
        arrays = [frame[place] for frame in scene]
        widths = [[(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1) for array in arrays]
        return np.stack([np.pad(*each, constant_values=filler) for each in zip(arrays, widths, strict=True)])

    valid = np.arange(rows) < np.array([[len(frame[0])] for frame in scene])
    return Detections(
        column(0, np.nan), column(1, 1), column(2, 0), valid, valid[:, 0], {"features": column(3, np.nan)}
    )


def pictures(count, height=48, width=64):
    """A white square that moves right by a pixel a frame, near the top of a dark red picture."""
    frames = np.full((count, height, width, 3), (90, 10, 10), np.uint8)
    for number, frame in enumerate(frames):
        frame[4:20, 4 + number % 40 : 20 + number % 40] = 255
    return frames


def write_video(path, frames, *, rate=10, starts=None, turn=None, codec="libx264", options=None):
    """`starts` are in milliseconds, with the end last. `turn` is the degrees anticlockwise, and whether to mirror."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate, {"bf": "0"} if starts else {})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuv444p" if encoder.height % 2 else "yuv420p"
        encoder.time_base = Fraction(1, 1000) if starts else 1 / Fraction(rate)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        packets = []
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = starts[number] if starts else number
            packets += stream.encode(frame)
        for number, packet in enumerate(packets + stream.encode(None)):
            packet.duration = starts[number + 1] - starts[number] if starts else 1
            container.mux(packet)
    return path


def timing(path):
    """Each frame's start, and the video's length, in seconds."""
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)], container.duration / 1e6
