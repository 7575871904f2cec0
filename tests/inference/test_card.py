"""Cards are read back by the Hub's own client, and by a Markdown parser."""

import getpass
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image

import jaxdet
from jaxdet.cli import main
from jaxdet.inference import load_model, save_model
from tests.training import tiny

AWKWARD = (
    *("<script>alert(1)</script>", "a|b", "a\\|b", "`x`", "**x**", "_x_", "[x](y)", "![x](http://x.y/z)", "&amp;"),
    *("www.x.org", "x@y.org", "$x$", "{{ x }}", "x\n---\ny", "x\u2028y", "\"x'", "x: y", "#x", "=1+1", "-->"),
    *("no", "010", "1e3", "null", "红细胞", "red_blood-cell", "🐈"),
)


@pytest.fixture(scope="module")
def model():
    return load_model(Path(__file__).parent / "stored/format_1")


def tables(card):
    """The rows of all a card's tables. A cell that holds anything but plain text fails."""
    rows, tokens = [], MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card.text)
    for token, following in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "td_open":
            assert {child.type for child in following.children} == {"text"}
            rows[-1].append("".join(child.content for child in following.children))
    return [row for row in rows if row]


def test_class_names_stay_text(model, tmp_path):
    save_model(replace(model, class_names=AWKWARD, config_name="<b>x"), tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("jaxdet", "object-detection")
    assert card.data.classes == list(AWKWARD) and '"1e3"' in (tmp_path / "README.md").read_text("utf-8")
    assert tables(card) == [[str(label), name] for label, name in enumerate(AWKWARD)]
    assert "<b>" not in card.text and "| red_blood-cell |" in card.text and "| 红细胞 |" in card.text


@pytest.mark.parametrize("edit", [lambda card: b"Mine", lambda card: b"Mine\n" + card, lambda card: card + b"Mine\n"])
def test_only_an_untouched_card_is_replaced(model, tmp_path, capsys, edit):
    readme = tmp_path / "README.md"
    save_model(model, tmp_path)
    save_model(replace(model, threshold=0.125), tmp_path)
    assert "0.125" in readme.read_text() and not capsys.readouterr().err

    readme.write_bytes(edited := edit(readme.read_bytes()))
    save_model(replace(model, threshold=0.25), tmp_path)
    assert readme.read_bytes() == edited and "so it is kept" in capsys.readouterr().err
    assert load_model(tmp_path).threshold == 0.25


@pytest.mark.slow
def test_a_runs_card_has_its_data_and_scores_and_nothing_private(tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "someone")
    for split, examples in tiny.DATA.items():
        (folder := tmp_path / "squares" / split).mkdir(parents=True)
        for number, example in enumerate(examples):
            Image.fromarray(example["image"]).save(folder / f"patient{number}.bmp")
            shape = {"label": example["labels"][0], "shape_type": "rectangle"}
            x0, y0, x1, y1 = map(int, example["boxes"][0])
            labels = {"imagePath": f"patient{number}.bmp", "shapes": [shape | {"points": [[x0, y0], [x1, y1]]}]}
            (folder / f"patient{number}.json").write_text(json.dumps(labels))
    run = jaxdet.train(tiny.__file__, data=tmp_path / "squares", workdir=tmp_path / "run")

    card = ModelCard.load(tmp_path / "run/model/README.md")
    scores = {result.metric_type: result.metric_value for result in card.data.eval_results}
    expected = {key: value for key, value in run.metrics.items() if isinstance(value, float)}
    assert scores == pytest.approx(expected, abs=1e-4) and scores["AP"] > 0
    assert (card.data.model_name, card.data.eval_results[0].dataset_name) == ("tiny on squares", "squares")
    rows = tables(card)
    assert rows[:2] == [["Training", "24", "24"], ["Validation", "5", "5"]] and ["APl", "-"] in rows
    assert rows[-1] == ["1", "red", "12", "3", f"{run.metrics['per_class']['red']['AP']:.3f}"]

    (tmp_path / "squares").rename(tmp_path / "Someone's")
    assert main(["train", f"--config={tiny.__file__}", f"--data={tmp_path}/Someone's", f"--workdir={run.workdir}"]) == 0
    files = sorted((tmp_path / "run/model").iterdir())
    assert [file.name for file in files] == ["README.md", "model.json", "weights.safetensors"]
    for private in (tmp_path.name, str(Path(tiny.__file__).parent), "Someone", "patient", "squares"):
        assert not [file.name for file in files if private.encode() in file.read_bytes()], private
