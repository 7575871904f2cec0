import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxdet.data import list_images, read_image
from jaxdet.data.reading import scan
from jaxdet.errors import UserError
from tests.data.exports import SCENE, coco, coco_content, noise, photo, read, scene_of, write

PIXELS = noise(0)
# What each EXIF orientation asks of the stored pixels.
TURNS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
    0: lambda x: x,
    9: lambda x: x,
}


def table_for(path, width=0, height=0, **options):
    content = coco_content({path.name: SCENE["a.jpg"]})
    content["images"][0] |= {"width": width, "height": height}
    return read(write(path.parent / "labels.json", content), **options)


def png(width, height, depth, colour_type, rows=b""):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("tag", TURNS)
def test_upright_on_every_path(tag, suffix, tmp_path):
    path = photo(tmp_path / f"a.{suffix}")
    expected = TURNS[tag](np.asarray(Image.open(path)))
    photo(path, orientation=tag)
    table = table_for(path)
    for pixels in (read_image(path), read_image(Image.open(path)), table.images[0]):
        np.testing.assert_array_equal(pixels, expected)
    assert table.sizes.tolist() == [list(expected.shape[:2])]
    assert table.images.plain[0] == (tag in (0, 1, 9) and suffix in ("jpg", "png"))


def test_a_size_that_fits_only_the_stored_pixels_means_those(tmp_path, capsys):
    path = photo(tmp_path / "a.jpg", orientation=6)
    assert table_for(path, 30, 40).images[0].shape == (40, 30, 3)
    np.testing.assert_array_equal(table_for(path, 40, 30).images[0], Image.open(path))
    assert "EXIF" in capsys.readouterr().err


@pytest.mark.parametrize("declared", [0, -1, None])
def test_an_unknown_size_comes_from_the_image(declared, tmp_path):
    assert table_for(photo(tmp_path / "a.jpg"), declared, declared).sizes.tolist() == [[30, 40]]


def test_a_wrong_size_is_an_error_until_a_flag_settles_it(tmp_path):
    path = photo(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=r"a\.jpg: is 40x30, but .*labels\.json says 80x60; pass --trust_size"):
        table_for(path, 80, 60, skip_broken=True)
    for trusted, shape in (("image", (30, 40, 3)), ("labels", (60, 80, 3))):
        table = table_for(path, 80, 60, trust_size=trusted)
        assert table.images[0].shape == (*table.sizes[0], 3) == shape
        assert table.images.plain[0] == (trusted == "image")
        assert scene_of(table) == {"a.jpg": SCENE["a.jpg"]}


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[(mode, "JPEG") for mode in ("RGB", "L", "CMYK")],
        *[(mode, "PNG") for mode in ("RGB", "L", "1", "P", "LA", "RGBA")],
        *[("RGBA", "WEBP"), ("RGB", "BMP"), ("RGB", "TIFF"), ("P", "GIF")],
    ],
)
def test_training_and_prediction_see_the_same_rgb(mode, kind, tmp_path):
    from jaxdet.data.feed import Feed
    from jaxdet.data.resize import ResizeRule

    colour = (255, 255, 255) if mode in ("L", "1", "LA") else (204, 51, 102)
    Image.new("RGB", (40, 30), colour).convert(mode).save(path := tmp_path / "a.jpg", kind)
    pixels = read_image(path)
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (30, 40, 3)), atol=3)
    Image.fromarray(PIXELS).convert(mode).save(path, kind)
    [staged] = Feed(table_for(path), ResizeRule(64, 128, False), augment={}, batch_size=1, seed=0).batches(0, 1)
    np.testing.assert_array_equal(staged.pixels[0, 0, :30, :40], read_image(path))


def write_16_bit_color_tiff(path, samples, byte_order, compression):
    height, width, _ = samples.shape
    strip = samples.astype(f"{byte_order}u2").tobytes()
    strip = zlib.compress(strip) if compression == 8 else strip
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2, 273: 8, 277: 3, 278: height, 279: len(strip)}
    entries = b"".join(struct.pack(f"{byte_order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = {"<": b"II", ">": b"MM"}[byte_order] + struct.pack(f"{byte_order}HI", 42, 8 + len(strip))
    write(path, header + strip + struct.pack(f"{byte_order}H", len(tags)) + entries + bytes(4))


def write_16_bit_png(path, samples, color_type):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    write(path, png(samples.shape[1], samples.shape[0], 16, color_type, rows))


def test_16_bit_files_keep_their_low_bytes_and_are_scaled_by_their_range(tmp_path):
    samples, opaque = PIXELS.astype(np.uint16) * 3 + 1000, np.full((30, 40, 1), 65535)
    for suffix in ("png", "tiff", "pgm"):
        Image.fromarray(samples[..., 0]).save(tmp_path / f"gray.{suffix}")
    Image.fromarray(samples[..., 0].astype(np.float32)).save(tmp_path / "gray_float.tiff")
    write_16_bit_png(tmp_path / "gray_alpha.png", np.dstack([samples[..., 0], opaque]), 4)
    write_16_bit_png(tmp_path / "color.png", samples, 2)
    write_16_bit_png(tmp_path / "color_alpha.png", np.dstack([samples, opaque]), 6)
    for index, (byte_order, compression) in enumerate([("<", 1), (">", 1), ("<", 8), (">", 8)]):
        write_16_bit_color_tiff(tmp_path / f"color_{index}.tiff", samples, byte_order, compression)
    paths = list_images([tmp_path])
    assert len(paths) == 11
    for path in paths:
        expected = PIXELS if path.name.startswith("color") else PIXELS[..., :1].repeat(3, 2)
        table = table_for(path)
        for pixels in (read_image(path), read_image(Image.open(path)), table.images[0]):
            np.testing.assert_array_equal(pixels, expected, path.name)
        assert not table.images.plain[0]


@pytest.mark.slow
def test_a_fixed_value_range_reaches_training_evaluation_and_the_saved_model(tmp_path, monkeypatch):
    from jaxdet.data.feed import Feed
    from jaxdet.evaluation import detect_table
    from jaxdet.inference import Predictor, load_model, save_model

    Image.fromarray(PIXELS[..., 0].astype(np.uint16) // 2 * 4).save(path := tmp_path / "a.png")
    expected = (PIXELS[..., :1] // 2).repeat(3, 2)
    model = load_model(Path(__file__).parents[1] / "inference/stored/format_1")
    assert model.resize.value_range == ()
    save_model(replace(model, resize=replace(model.resize, value_range=(0, 1020))), tmp_path / "model")
    predictor = Predictor(load_model(tmp_path / "model"))
    np.testing.assert_array_equal(predictor.proposed(path), expected)
    table = table_for(path, rename={"cat": model.class_names[0]})
    [staged] = Feed(table, predictor.model.resize, augment={}, batch_size=1, seed=0).batches(0, 1)
    np.testing.assert_array_equal(staged.pixels[0, 0, :30, :40], expected)

    def raise_first_image(images, **_):
        raise StopIteration(next(images)())

    monkeypatch.setattr(predictor, "stream", raise_first_image)
    with pytest.raises(StopIteration) as stop:
        detect_table(predictor, table)
    np.testing.assert_array_equal(stop.value.value, expected)


def test_arrays_read_like_files():
    gray = PIXELS[..., 0]
    for array in (gray, gray[..., None], gray / 255):
        np.testing.assert_array_equal(read_image(array), Image.fromarray(gray).convert("RGB"))
    dim = PIXELS // 2 + 20  # a minimum and maximum would stretch it
    for array in (dim, dim / 255, dim.astype(np.float16), dim.astype(int), np.dstack([dim / 255, np.ones((30, 40))])):
        np.testing.assert_array_equal(read_image(array), dim)
    for array in (PIXELS.astype(np.uint16) * 16, (PIXELS / 255 - 0.45) / 0.22):
        np.testing.assert_array_equal(read_image(array), PIXELS)
    assert read_image(np.array([[np.nan, 500, 700, np.inf]]))[0, :, 0].tolist() == [0, 0, 255, 255]
    assert read_image(np.array([[False, True]]))[0, :, 0].tolist() == [0, 255]
    for wrong in (PIXELS.transpose(2, 0, 1), PIXELS[:0], None, PIXELS * 1j):
        with pytest.raises(UserError, match=r"array of numbers of shape \[height, width\]"):
            read_image(wrong)


def test_transparent_pixels_are_composited_on_white(tmp_path):
    rgba = Image.fromarray(np.dstack([PIXELS, noise(1)[..., 0]]))
    expected = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    rgba.save(tmp_path / "a.png")
    for image in (tmp_path / "a.png", rgba, np.asarray(rgba)):
        np.testing.assert_allclose(read_image(image), np.asarray(expected, int), atol=1)
    np.testing.assert_array_equal(read_image(np.dstack([PIXELS, 0 * PIXELS[..., 0]])), PIXELS)
    for mode, transparency in (("L", 0), ("RGB", (0, 0, 0)), ("P", 0)):
        Image.fromarray(np.uint8([[0, 102]])).convert(mode).save(
            path := tmp_path / f"{mode}.png", transparency=transparency
        )
        table = read([{"image": path, "boxes": [], "labels": []}])
        assert table.images[0].tolist() == [[[255] * 3, [102] * 3]]
        assert not table.images.plain[0]  # so tf.data leaves it to Pillow


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_image_data(options, tmp_path):
    Image.fromarray(PIXELS).save(complete := tmp_path / "complete.jpg", **options)
    content, expected = complete.read_bytes(), read_image(complete)
    for index, variant in enumerate((content[:-2], content[:-1], content + b"trailer")):
        table = table_for(path := write(tmp_path / f"{index}.jpg", variant))
        for pixels in (read_image(path), table.images[0]):
            np.testing.assert_array_equal(pixels, expected)
        assert not table.images.plain[0]
    for missing_count in (6, 12, 40, 300):
        with pytest.raises(UserError, match="truncated"):
            read_image(write(tmp_path / "cut.jpg", content[:-missing_count]))


@pytest.mark.parametrize("suffix", ["jp2", "tga", "pcx", "qoi", "sgi", "dds", "dib", "pnm", "jpe", "mpo"])
def test_every_type_that_pillow_opens_is_listed_and_read(suffix, tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    assert list_images([tmp_path]) == [path]
    np.testing.assert_array_equal(table_for(path).images[0], Image.open(path))


@pytest.mark.parametrize("suffix", ["tiff", "gif"])
def test_further_pages_and_unreadable_formats_are_reported(suffix, tmp_path, capsys):
    Image.fromarray(PIXELS).save(
        path := tmp_path / f"a.{suffix}", save_all=True, append_images=[Image.fromarray(noise(1))]
    )
    for read_file in (read_image, table_for):
        read_file(path)
        assert f"only the first is read: {path}" in capsys.readouterr().err
    write(tmp_path / "scan.dcm", "x")
    assert list_images([tmp_path]) == [path]
    assert "scan.dcm" in capsys.readouterr().err


def test_listing_skips_junk(tmp_path):
    wanted = [photo(tmp_path / name) for name in ("a.JPG", "sub/b.png")]
    for name in (".DS_Store", "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db", "notes.txt"):
        write(tmp_path / name, "x")
    assert list_images([tmp_path]) == wanted
    with pytest.raises(UserError, match="absent: no such file"):
        list_images([tmp_path / "absent"])


def test_all_broken_files_are_named_at_once_and_can_be_skipped(tmp_path):
    coco(tmp_path, scene := {**SCENE, "d.png": [], "e.jpg": []})
    for name, keep in (("b.jpg", -300), ("c.jpg", 0), ("d.png", -300)):
        write(tmp_path / name, (tmp_path / name).read_bytes()[:keep])
    with pytest.raises(UserError, match=r"(?s)b\.jpg: .*truncated.*c\.jpg: the file is empty.*d\.png.*--skip_broken"):
        read(tmp_path)
    table = read(tmp_path, skip_broken=True)
    assert scene_of(table) == {name: scene[name] for name in ("a.jpg", "e.jpg")}
    assert table.image_ids == [1, 5]


@pytest.mark.parametrize("size", [(1, 1), (8000, 40), (8200, 6100)])
def test_extreme_sizes(size, tmp_path):
    Image.new("L", size, 90).save(path := tmp_path / "a.jpg")
    table = table_for(path)
    assert table.images[0].shape == (*table.sizes[0], 3) == (size[1], size[0], 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    with pytest.raises(UserError, match=r"huge\.png: .*limit of 175,000,000"):
        read_image(write(tmp_path / "huge.png", png(side, side, 8, 0)))


def test_the_scan_rereads_only_files_that_changed(tmp_path, monkeypatch):
    paths = [photo(tmp_path / name) for name in SCENE]
    first = scan.scan_images(paths)
    opened, inspect = [], scan.inspect_image
    monkeypatch.setattr(scan, "inspect_image", lambda path: opened.append(path) or inspect(path))
    assert scan.scan_images(paths) == first
    assert not opened
    photo(paths[1], (8, 9))
    assert scan.scan_images(paths)[1][:2] == (9, 8)
    assert opened == [paths[1]]


def test_formats_that_run_other_programs_are_not_opened(tmp_path):
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), "EPS")
    with pytest.raises(UserError, match="not an image that jaxdet reads"):
        read_image(write(tmp_path / "a.jpg", buffer.getvalue()))
