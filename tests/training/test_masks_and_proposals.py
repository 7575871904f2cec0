"""One run of a detector that takes proposals and gives masks, followed through the whole product."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxdet
from jaxdet import UserError, evaluation
from jaxdet.cli import main
from jaxdet.inference import Proposed
from jaxdet.inference.tiles import detect_in_tiles
from jaxdet.metrics.coco import COCO_KEYS
from jaxdet.training.inputs import read_config
from jaxdet.training.request import describe_config
from tests.training import picker, tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:__array__ implementation")]  # pycocotools'
CONFIG = picker.__file__


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("private")
    file = picker.write_data(root / "data")
    run = jaxdet.train(CONFIG, data=root / "data", workdir=root / "run", overrides={"proposals.source": str(file)})
    return SimpleNamespace(run=run, data=root / "data", file=file, photo=root / "data/val/val_1.png")


def test_the_step_sees_masks_and_proposals_and_the_masks_are_learnt(made):
    rows = [row for row in tiny.rows_of(made.run.workdir) if "loss" in row]
    assert all(row["loss/recall"] == pytest.approx(1) for row in rows)
    assert rows[-1]["loss/mask"] < rows[0]["loss/mask"] / 2
    assert made.run.metrics["AP"] == made.run.metrics["mask_AP50"] == pytest.approx(0.75, abs=0.01)
    assert "tinted by class" in (made.run.workdir / "report.html").read_text()


def test_mask_scores_equal_pycocotools_on_the_written_detections(made):
    labels, file = COCO(made.data / "val.json"), str(made.run.workdir / "detections.json")
    oracle = COCOeval(labels, labels.loadRes(file), "segm")
    for stage in (oracle.evaluate, oracle.accumulate, oracle.summarize):
        stage()
    ours = [made.run.metrics[f"mask_{key}"] for key in COCO_KEYS]
    np.testing.assert_allclose([-1 if value is None else value for value in ours], oracle.stats, atol=1e-9)
    assert 0 < ours[0] < made.run.metrics["AP"]
    assert evaluation.evaluate_detections(file, made.data)["mask_AP"] == ours[0]


def test_no_file_of_the_run_holds_the_path_and_loading_opens_none(made, tmp_path):
    for name in ("run.json", "model/model.json", "report.html"):
        assert "private" not in (made.run.workdir / name).read_text()
    folder = shutil.copytree(made.run.workdir / "model", tmp_path / "model")
    edited = (folder / "model.json").read_text().replace('"boxes.json"', json.dumps(str(made.file)))
    for text in ((folder / "model.json").read_text(), edited):
        (folder / "model.json").write_text(text)
        detector = jaxdet.load(folder, CONFIG)
        with pytest.raises(UserError, match="--proposals=FILE or --proposals=selective_search"):
            detector(made.photo)
        with pytest.raises(UserError, match="--proposals=FILE"):
            jaxdet.evaluate(detector, made.data)
    assert jaxdet.evaluate(detector, made.data, proposals=made.file)["mask_AP"] == made.run.metrics["mask_AP"]


def test_predict_writes_and_draws_masks_and_goes_on_past_an_unlisted_photo(made, tmp_path, capsys):
    shutil.copy(made.photo, tmp_path / "new.png")
    flags = ["predict", f"--model={made.run.workdir}", f"--config={CONFIG}", f"--output={tmp_path}/out"]
    assert main([*flags, f"--proposals={made.file}", "--threshold=0.3", str(made.photo), f"{tmp_path}/new.png"]) == 1
    assert "new.png is missing" in capsys.readouterr().err
    [record] = json.loads((tmp_path / "out/predictions.json").read_text())
    [mask], white = map(coco_masks.decode, record["masks"]), np.asarray(Image.open(made.photo))[..., 0] > 0
    assert (mask & white).sum() / (mask | white).sum() > 0.8
    picture = np.asarray(Image.open(tmp_path / "out" / record["picture"]))
    assert np.median(picture[white][:, 2]) < 200  # the first class is yellow
    assert main([*flags, f"--proposals={made.file}", "--tile=64", str(made.photo)]) == 1
    assert "not tiles" in capsys.readouterr().err


def test_a_plain_photo_works_with_selective_search_or_with_boxes_at_hand(made):
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[30:70, 50:90] = 255
    with pytest.raises(UserError, match=r"pass this one as a path.*--proposals="):
        made.run.detector(pixels)
    given = made.run.detector([Proposed(pixels, [[0, 0, 9, 9], [50, 30, 90, 70]]), Proposed(pixels, [])], threshold=0.3)
    np.testing.assert_allclose(given[0].boxes, [[50, 30, 90, 70]], atol=0.01)
    assert given[0].masks.shape == (1, 96, 128) and given[1].masks.shape == (0, 96, 128)
    searching = made.run.detector.with_proposals("selective_search")
    for found in (searching(pixels), detect_in_tiles(searching, pixels, tile=96, overlap=0.5)):
        np.testing.assert_allclose(found.boxes[0], [50, 30, 90, 70], atol=4)
        assert (found.masks[0] == (pixels[..., 0] > 0)).mean() > 0.96
    for boxes, message in [
        ([[0, 0, 9, 9]] * 7, r"proposals\.count"),
        ([[9, 0, 1, 9]], "x0 <= x1"),
        ([1, 2], "rows of"),
    ]:
        with pytest.raises(UserError, match=message):
            searching(Proposed(pixels, boxes))
    assert jaxdet.load(made.run.workdir, CONFIG, {"proposals.count": 7}).model.proposals.count == 7


def test_a_run_is_known_by_the_content_of_its_proposals(made, tmp_path):
    def description(text):
        (tmp_path / "moved.json").write_text(text)
        config, _ = read_config(CONFIG, {"proposals.source": str(tmp_path / "moved.json")}, None, shapes=False)
        return describe_config(config)["proposals.source"]

    recorded = json.loads((made.run.workdir / "run.json").read_text())["proposals.source"]
    assert description(made.file.read_text()) == recorded != description(made.file.read_text().replace("99", "98"))


def test_fine_tuning_says_when_the_source_changes(made, capsys):
    read_config(CONFIG, None, made.run.workdir, shapes=False)
    assert "this run uses selective search" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        (CONFIG, {}, "split 'train': this detector learns from masks, but the labels have only boxes"),
        (tiny.__file__, {"train.metric": "mask_AP"}, "gives no masks"),
        (tiny.__file__, {"proposals.source": "selective_search"}, "Tiny takes no proposals"),
    ],
)
def test_what_does_not_fit_the_detector_is_refused_before_compiling(config, overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxdet.train(
            config,
            data={split: [own | {"masks": None} for own in tiny.DATA[split]] for split in tiny.DATA},
            workdir=tmp_path,
            overrides=overrides,
        )
