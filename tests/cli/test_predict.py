import json
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import ExifTags, Image

from jaxdet import cli
from jaxdet.cli import predict
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import Detector
from jaxdet.inference import Model, Predictor
from jaxdet.outputs import MANIFEST_NAME
from jaxdet.structures import Detections

RED, GREEN = [8, 16, 40, 48], [60, 10, 80, 30]


class Bright(Detector, kw_only=True):
    """The box around each channel's bright pixels, scored 0.9, 0.6 and 0.3. All three at once reach its limit."""

    def detect(self, images, size):
        across, down = (images > 127).any(1), (images > 127).any(2)
        first = [line.argmax(1) for line in (across, down)]
        last = [line.shape[1] - line[:, ::-1].argmax(1) for line in (across, down)]
        valid = across.any(1)
        scores, labels = valid * jnp.array([0.9, 0.6, 0.3]), valid * jnp.arange(3)
        return Detections(jnp.stack(first + last, -1).astype(jnp.float32), scores, labels, valid, valid.all(1))


PREDICTOR = Predictor(Model(Bright(num_classes=3), {}, ResizeRule(64, 96, False), ("red", "green, pale", "blue")))


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(predict, "load_predictor", lambda args: PREDICTOR)
    monkeypatch.setattr(cli, "tune_process", lambda: None)


def photo(path, *boxes, size=(64, 96), **options):
    pixels = np.zeros((*size, 3), np.uint8)
    for channel, (x0, y0, x1, y1) in enumerate(boxes):
        pixels[y0:y1, x0:x1, channel] = 255
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", **options)


def run(*arguments, status=0, output="out"):
    assert cli.main(["predict", "--model=bright", f"--output={output}", *arguments]) == status
    written = Path(output, "predictions.json")
    return json.loads(written.read_text()) if written.exists() else None


def test_boxes_are_in_each_originals_upright_pixels(capsys):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 3
    photo("in/a.png", RED, GREEN)
    photo("in/deep/b.png", [32, 64, 96, 160], size=(192, 128))
    photo("in/._a.png")
    photo("turned.png", RED, exif=turned)
    photo("nothing.png", size=(1, 1))
    rows = run("in", "turned.png", "nothing.png", "in/a.png")
    assert [(row["image"], row["boxes"], row["names"]) for row in rows] == [
        ("in/a.png", [RED, GREEN], ["red", "green, pale"]),
        ("in/deep/b.png", [[32, 64, 96, 160]], ["red"]),
        ("turned.png", [[56, 16, 88, 48]], ["red"]),
        ("nothing.png", [], []),
    ]
    assert rows[0]["scores"] == pytest.approx([0.9, 0.6])
    picture = np.asarray(Image.open(Path("out", rows[1]["picture"])))
    assert picture.shape == (192, 128, 3) and picture[..., 1].max() > 100  # drawn on: the photo has no green
    assert "red 3" in capsys.readouterr().out


def test_threshold_and_classes_choose_the_detections():
    photo("a.png", RED, GREEN)
    assert run("a.png", "--threshold=0.7")[0]["names"] == ["red"]
    assert run("a.png", '--classes="green, pale",blue')[0]["boxes"] == [GREEN]
    assert run("a.png", "--no_pictures", output="bare")[0]["picture"] is None
    assert sorted(os.listdir("bare")) == [MANIFEST_NAME, "predictions.json"]


def test_every_input_gets_a_picture_of_its_own():
    names = ["x/a.png", "y/a.png", "y/a.jpg", "z/A.png", "z/a-2.png", "z/<b>=1+1 é.png", f"z/{'猫' * 83}.png"]
    for name in names:
        photo(name, RED)
    rows = run("x", "y", "z")
    assert sorted(row["image"] for row in rows) == sorted(names)
    assert len({row["picture"].lower() for row in rows}) == len(names)
    assert sorted(os.listdir("out")) == sorted([MANIFEST_NAME, "predictions.json", *(row["picture"] for row in rows)])


def test_inputs_are_never_overwritten_and_pictures_do_not_become_inputs():
    photo("in/a.jpg", RED)
    assert run("in", output="in") == run("in", output="in")
    before = {path: path.read_bytes() for path in Path("in").glob("*.jpg")}
    assert len(before) == 2
    assert len(run("in/a.jpg", "in/a.detections.jpg", "--threshold=1", output="in")) == 2
    assert {path: path.read_bytes() for path in before} == before


def test_broken_files_are_all_named_after_the_rest_is_done(capsys):
    photo("in/b.png", RED)
    photo("in/d.png", GREEN)
    Path("in/a.png").touch()
    Path("in/c.png").write_bytes(Path("in/b.png").read_bytes()[:60])
    rows = run("in", status=1)
    assert [(row["image"], row["boxes"]) for row in rows] == [("in/b.png", [RED]), ("in/d.png", [GREEN])]
    error = capsys.readouterr().err
    assert "2 of 4" in error and "in/a.png: the file is empty" in error and "in/c.png" in error


def test_a_limit_that_bites_is_reported(capsys):
    photo("full.png", RED, GREEN, RED)
    photo("sparse.png", RED)
    assert [row["overflow"] for row in run("full.png", "sparse.png", "--threshold=0.1")] == [True, False]
    warning = capsys.readouterr().err
    assert "full.png" in warning and "sparse.png" not in warning and "max_detections" in warning


def test_tiles_find_what_one_resize_loses():
    photo("large.png", [501, 301, 504, 304], size=(640, 640))
    assert run("large.png")[0]["boxes"] == []
    assert run("large.png", "--tile=64")[0]["boxes"] == [[501, 301, 504, 304]]


def test_an_interruption_keeps_the_old_results_and_what_was_done(monkeypatch):
    for number in range(20):
        photo(f"in/{number}.png", RED)
    complete, stream = run("in"), PREDICTOR.stream

    def interrupted(images, **options):
        yield from stream(images, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(PREDICTOR, "stream", interrupted)
    assert run("in", status=130) == complete
    partial = json.loads(Path("out/predictions.partial.json").read_text())
    assert partial and partial == [row | {"picture": None} for row in complete[: len(partial)]]


def test_failed_run_does_not_replace_complete_predictions(capsys):
    photo("a.png", RED, GREEN)
    Path("broken.png").touch()
    expected, picture = run("a.png"), Path("out/a.detections.jpg").read_bytes()
    assert run("broken.png", status=1) == expected and not Path("out/predictions.partial.json").exists()
    assert run("a.png", "broken.png", "--threshold=0.7", status=1) == expected
    assert "predictions.partial.json" in capsys.readouterr().out
    assert Path("out/a.detections.jpg").read_bytes() == picture
    assert [row["names"] for row in json.loads(Path("out/predictions.partial.json").read_text())] == [["red"]]
    assert run("a.png", "--threshold=0.7")[0]["names"] == ["red"]
    assert not Path("out/predictions.partial.json").exists()


def test_run_with_broken_files_replaces_its_own_incomplete_predictions():
    photo("a.png", RED, GREEN)
    Path("broken.png").touch()
    assert len(run("a.png", "broken.png", status=1)[0]["names"]) == 2
    assert len(run("a.png", "broken.png", "--threshold=0.7", status=1)[0]["names"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "missing.png: no such file"),
        (["empty"], "no images in empty"),
        (["a.png", "--classes=Red"], "no class 'Red'; its classes are red,"),
        (["a.png", "--classes="], "no class was chosen"),
        (["a.png", "--threshold=50"], "from 0 to 1"),
        (["a.png", "--batch_size=0"], "1 or more"),
        (["a.png", "--tile=0"], "at least 32"),
        (["a.png", "--overlap=0.3"], "needs --tile"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(arguments, message, capsys):
    photo("a.png")
    Path("empty").mkdir()
    run(*arguments, status=1)
    assert message in capsys.readouterr().err and not list(Path().glob("out/*"))
