import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import UserError, ops
from jaxdet.cli import main
from jaxdet.exporting import FORMATS
from jaxdet.exporting.checking import difference
from jaxdet.exporting.onnx import operators
from jaxdet.inference import save_model
from tests.exporting import cells
from tests.exporting.models import loops, random_detector, run


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


def export(output, module=cells.MODULE, *, format="onnx", raw=True, **options):
    """Raw unless a test asks, as NMS is most of what there is to compile."""
    return jaxdet.export(cells.detector(module), output, format=format, raw=raw, **options)


@pytest.mark.parametrize(
    "format", [pytest.param(name, marks=[pytest.mark.full] * (name == "saved_model")) for name in FORMATS]
)
@pytest.mark.slow
def test_a_batch_gives_each_image_its_own_classes_and_one_may_have_none(format, tmp_path):
    about = export(tmp_path / "new" / "model", format=format, raw=False)
    assert json.loads((tmp_path / "new" / "model.json").read_text()).items() >= about.items()
    assert (about["class_names"], about["canvas"]) == (["blå", "red"], [64, 64])

    images, sizes = np.zeros((3, 64, 64, 3), np.uint8), np.int32([[32, 64], [32, 32], [64, 32]])
    images[0, 8:16, 40:48, 0], images[0, :8, :8, 1], images[0, 16:24, :8, 2] = 255, 230, 204
    images[1, 40:, 40:] = 255  # on the padding
    images[2, 56:, :8, 2] = 153
    found = run(tmp_path / "new" / "model", format, images=images, sizes=sizes)
    assert found["valid"].sum(axis=1).tolist() == [2, 0, 1]
    assert found["boxes"][found["valid"]].tolist() == [[40, 8, 48, 16], [0, 16, 8, 24], [0, 56, 8, 64]]
    assert found["labels"][found["valid"]].tolist() == [1, 0, 0]
    np.testing.assert_allclose(found["scores"][found["valid"]], [1, 0.8, 0.6], rtol=1e-5)
    assert not found["scores"][~found["valid"]].any()


def test_the_command_exports_a_users_own_detector_through_its_config(tmp_path, output, capsys):
    save_model(cells.detector().model, tmp_path / "model")
    flags = ["export", f"--model={tmp_path / 'model'}", "--format=onnx", f"--output={output}", "--image_size=30x96"]
    assert main(flags) == 1
    assert "--config" in capsys.readouterr().err
    assert main([*flags, f"--config={cells.__file__}", "--raw"]) == 0
    about = json.loads(output.with_name("model.onnx.json").read_text())
    assert (about["canvas"], about["resize"]["size"], about["nms_iou"]) == ([32, 96], 30, 0.5)
    assert loops(output) == 0


@pytest.mark.slow
def test_nms_of_the_raw_candidates_gives_the_models_detections(output):
    detector = random_detector("yolo_lite")
    about = jaxdet.export(detector, output, format="onnx", raw=True)
    image = np.random.default_rng(0).integers(0, 256, (*about["canvas"], 3), np.uint8)
    raw = {name: x[0] for name, x in run(output, "onnx", images=image[None], sizes=np.int32([about["canvas"]])).items()}
    limits = {"iou_threshold": about["nms_iou"], "max_detections": about["max_detections"]}
    kept, real = map(
        np.asarray, ops.nms(raw["boxes"], raw["scores"], labels=raw["labels"], valid=raw["valid"], **limits)
    )
    wanted = detector(image, threshold=0)
    assert 5 < len(wanted) <= real.sum() < raw["valid"].sum()
    np.testing.assert_allclose(raw["boxes"][kept[: len(wanted)]], wanted.boxes, atol=0.01)


@pytest.mark.parametrize("threshold", [0.5, 1.0])
def test_a_wrong_file_is_refused_even_if_the_model_finds_nothing(threshold, output, monkeypatch, capsys):
    module = cells.Cells(num_classes=3, score_threshold=threshold)
    export(output, module)
    assert ("no score threshold" in capsys.readouterr().out) == (threshold == 1)
    before = {path: path.read_bytes() for path in output.parent.iterdir()}

    monkeypatch.setitem(operators.OPERATORS, "reduce_sum", operators.OPERATORS["reduce_min"])
    with pytest.raises(UserError, match=r"Cells cannot be exported as onnx.*does not agree"):
        export(output, module)
    assert {path: path.read_bytes() for path in output.parent.iterdir()} == before


def test_a_sample_in_which_nothing_can_be_found_proves_nothing(tmp_path, output):
    Image.new("RGB", (50, 40)).save(tmp_path / "black.png")
    with pytest.raises(UserError, match=r"finds nothing.*--sample"):
        export(output, sample=tmp_path / "black.png")
    assert [path.name for path in tmp_path.iterdir()] == ["black.png"]


@pytest.mark.parametrize(
    ("name", "change"), [("boxes", 0.6), ("scores", 0.02), ("labels", 1), ("masks", 0.05), ("boxes", np.nan)]
)
def test_each_output_is_compared_in_any_order(name, change):
    random = np.random.default_rng(0)
    wanted = {
        "boxes": random.uniform(0, 99, (1, 5, 4)),
        "scores": random.random((1, 5)),
        "masks": random.random((1, 5, 2, 2)),
    }
    wanted |= {"labels": np.zeros((1, 5), int), "valid": np.ones((1, 5), bool)}
    found = {key: x[:, ::-1].copy() for key, x in wanted.items()}
    assert difference(found, wanted) is None
    found[name][0, 2] += change
    assert "4 agree" in difference(found, wanted)


def test_an_operation_with_no_onnx_form_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"Spectral cannot be exported as onnx.*no ONNX form"):
        export(tmp_path / "new" / "model.onnx", cells.Spectral(num_classes=3))
    assert not any(tmp_path.iterdir())


def test_a_missing_extra_gives_the_line_that_installs_it(output, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "jaxdet.exporting.onnx")
    with pytest.raises(UserError, match=r'pip install "jaxdet\[onnx\]"'):
        export(output)


def test_only_an_unchanged_export_is_replaced(output):
    export(output)
    assert export(output, image_size=16)["canvas"] == [32, 32]
    output.write_bytes(b"optimised by hand")
    with pytest.raises(UserError, match="not from an earlier `export`"):
        export(output)
    assert output.read_bytes() == b"optimised by hand"


def test_a_failed_move_leaves_the_earlier_export(output, monkeypatch):
    export(output)
    before, rename = {path: path.read_bytes() for path in output.parent.iterdir()}, Path.replace

    def failing(source, target):
        if source.name == "model.onnx.json":
            raise OSError("no space left")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="no space"):
        export(output, image_size=16)
    assert {path: path.read_bytes() for path in output.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mine", {}, "mine.json is not from an earlier `export`"),
        ("mine.json/model", {}, "is a file, not a directory"),
        (".", {}, "is a folder"),
        (".", {"format": "saved_model"}, "not from an earlier `export`"),
        ("model", {"format": "tflite"}, "choose from"),
        ("model", {"image_size": 0}, "positive number"),
        ("model", {"image_size": (32, 32, 3)}, "rows and columns"),
        ("model", {"image_size": 10**5}, "past 8192"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(name, options, message, tmp_path):
    (tmp_path / "mine.json").write_text("[1]")
    with pytest.raises(UserError, match=message):
        export(tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[1]"]
