"""A run survives releases that change defaults, add settings or read labels differently, but not the user's edits.

Each test starts a run, simulates a release, and gives the same command again. Most stop before anything compiles.
"""

import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jaxdet
from jaxdet.config import defaults, loading, overrides, recipes
from jaxdet.data import dataset as dataset_module
from jaxdet.data import splitting
from jaxdet.detectors import retinanet
from jaxdet.errors import UserError
from jaxdet.training import recorded_settings, request
from jaxdet.training import run as run_module
from tests.training import tiny
from tests.training.outcomes import assert_same_run
from tests.training.processes import write_data

OWN_CONFIG = """
from jaxdet.config import load_config

def get_config():
    config = load_config("retinanet:shapes")
    config.train.momentum = 0.8
    return config
"""


class RunWasResolved(Exception):
    pass


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with a dataset, and a copy of the built-in config for a release to change."""
    (tmp_path / "configs").mkdir()
    shutil.copy(loading.FOLDER / "retinanet.py", tmp_path / "configs")
    for module in (loading, request):
        monkeypatch.setattr(module, "FOLDER", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path / "squares")
    Path("own.py").write_text(OWN_CONFIG)


@pytest.fixture(params=[None, "run"], ids=["default_workdir", "explicit_workdir"])
def workdir(request):
    return request.param


@pytest.fixture(params=["current", "first_release"])
def record_format(request):
    return request.param


def start_run(config="retinanet:shapes", *, record_format="current", **arguments):
    """Runs `train` up to its first step, and leaves a placeholder for a checkpoint."""
    started = SimpleNamespace()

    def capture_start(directory, config, recipe, model, _):
        vars(started).update(directory=Path(directory), config=config, recipe=recipe, model=model)
        started.is_resumed = (started.directory / "checkpoints").exists()
        return None, run_module.Progress()

    def capture_data(model, data, directory):
        started.data = data
        raise RunWasResolved

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunWasResolved):
        patch.setattr(run_module, "_starting_point", capture_start)
        patch.setattr(run_module, "Validator", capture_data)
        jaxdet.train(config, **{"data": "squares"} | arguments)
    manifest = started.directory / "checkpoints" / "1" / "checkpoint.json"
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"format": 1, "progress": {"step": 1, "steps": started.recipe.steps}}))
    if record_format == "first_release":
        convert_to_first_release(started.directory)
    return started


def convert_to_first_release(directory):
    """Leaves only the settings that version 0.1.0 had, with its defaults."""
    requested = json.loads((directory / "request.json").read_text())["request"]
    released = request.Request.from_first_release({}, "retinanet:shapes").recipe_defaults
    settings = json.loads((directory / "run.json").read_text())
    for name, default in requested["recipe_defaults"].items():
        if name not in released:
            del settings[name]
        elif settings[name] == default and name != "init":
            settings[name] = released[name]
    (directory / "run.json").write_text(json.dumps(settings))
    (directory / "request.json").unlink()


def assert_is_other_run(workdir, message, *config, **arguments):
    if workdir is None:
        assert not start_run(*config, **arguments).is_resumed
    else:
        with pytest.raises(UserError, match=f"holds a different run: .*{message}"):
            jaxdet.train(*config or ["retinanet:shapes"], **{"data": "squares", "workdir": workdir} | arguments)


def replace_text(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def change_recipe(statement):
    """Appends a statement to the built-in `retinanet:shapes`."""
    with open("configs/retinanet.py", "a") as file:
        file.write(f"\ndef changed(config, original=VARIANTS['shapes']):\n    original(config)\n    {statement}\n")
        file.write("VARIANTS['shapes'] = changed\n")


def change_base_config(monkeypatch, edit):
    original = defaults.base_config

    def create_base_config():
        config = original()
        edit(config)
        return config

    for module in (jaxdet.config, loading, overrides, request, recorded_settings):
        monkeypatch.setattr(module, "base_config", create_base_config)


def change_reader(monkeypatch, edit):
    original = dataset_module.assemble

    def assemble(*arguments, **options):
        table, problems = original(*arguments, **options)
        return edit(table), problems

    monkeypatch.setattr(dataset_module, "assemble", assemble)


def shift_boxes(table):
    return replace(table, boxes=table.boxes * 0.99)


def edit_a_label():
    time.sleep(0.02)  # file timestamps may be as coarse as a timer tick
    replace_text("squares/labels/train/00.txt", "0.25 0.25", "0.24 0.25")


@pytest.mark.parametrize(
    "config",
    [
        "configs/retinanet.py:shapes",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("retinanet:shapes", "own.py")),
    ],
)
def test_changed_defaults_leave_a_run_with_its_recorded_settings(config, workdir, record_format, monkeypatch, capsys):
    first = start_run(config, workdir=workdir, record_format=record_format)
    change_recipe("config.train.update(learning_rate=1.0, epochs=9.0); config.model.backbone.width = 24")
    change_base_config(monkeypatch, lambda config: config.update(seed=5))
    for _ in range(2):
        resumed = start_run(config, workdir=workdir)
        assert (resumed.is_resumed, resumed.directory) == (True, first.directory)
        assert (resumed.recipe, resumed.model.module, resumed.config.seed) == (first.recipe, first.model.module, 0)
        assert "train.learning_rate is 0.003 there and 1.0 here" in capsys.readouterr().err


def test_new_settings_take_their_base_or_class_defaults(workdir, record_format, monkeypatch):
    first = start_run(workdir=workdir, record_format=record_format)

    class Extended(retinanet.PART, kw_only=True):
        extra_layers: int = 0

    Extended.__module__ = retinanet.__name__
    monkeypatch.setattr(retinanet, "PART", Extended)
    change_base_config(monkeypatch, lambda config: config.train.update(label_smoothing=0.0))
    change_recipe("config.train.label_smoothing = 0.1; config.model.extra_layers = 2")
    for _ in range(2):
        resumed = start_run(workdir=workdir)
        assert (resumed.is_resumed, resumed.directory) == (True, first.directory)
        assert (resumed.config.train.label_smoothing, resumed.model.module.extra_layers) == (0, 0)
    assert start_run(workdir=workdir, overrides={"train.label_smoothing": 0}).is_resumed
    assert_is_other_run(workdir, "train.label_smoothing", overrides={"train.label_smoothing": 0.1})


def test_a_recipe_may_replace_its_backbone(record_format):
    first = start_run(record_format=record_format)
    change_recipe("from jaxdet.config.recipes import efficientnet; config.model.backbone = efficientnet(0)")
    assert start_run().model.module == first.model.module


def test_an_unchanged_config_file_may_compute_a_value_from_a_changed_default(workdir):
    replace_text("own.py", "momentum = 0.8", "learning_rate *= 2")
    start_run("own.py", workdir=workdir)
    change_recipe("config.train.learning_rate = 1.0")
    assert start_run("own.py", workdir=workdir).config.train.learning_rate == 0.006


def test_a_config_object_survives_a_change_to_a_shared_recipe_function(workdir, monkeypatch):
    start_run(loading.load_config("retinanet:shapes", {"seed": 3}), workdir=workdir)
    original = recipes.short_run
    monkeypatch.setattr(recipes, "short_run", lambda config, **fields: original(config, **fields, warmup_steps=7))
    resumed = start_run(loading.load_config("retinanet:shapes", {"seed": 3}), workdir=workdir)
    assert (resumed.is_resumed, resumed.config.train.warmup_steps) == (True, 50)
    assert_is_other_run(workdir, "seed is 3 there", loading.load_config("retinanet:shapes", {"seed": 4}))


@pytest.mark.parametrize(
    ("before", "after"), [({}, {"train.learning_rate": 1.0}), ({"train.learning_rate": 0.5}, {})], ids=["add", "drop"]
)
def test_a_changed_override_is_an_edit_even_when_the_default_changes_too(before, after, workdir, record_format):
    start_run(workdir=workdir, overrides=before, record_format=record_format)
    change_recipe("config.train.learning_rate = 1.0")
    assert_is_other_run(workdir, "train.learning_rate", overrides=after)


@pytest.mark.parametrize("path", [pytest.param("own.py", marks=pytest.mark.slow), "configs/own.py"])
def test_an_edit_to_the_users_config_file_is_rejected_but_a_comment_is_not(path, workdir, record_format):
    Path(path).write_text(OWN_CONFIG)
    start_run(path, workdir=workdir, record_format=record_format)
    change_recipe("config.train.learning_rate = 1.0")
    replace_text(path, "0.8", "0.7")
    assert_is_other_run(workdir, "train.momentum is 0.8 there and 0.7 here", path)
    replace_text(path, "0.7", "0.8  # as before")
    assert start_run(path, workdir=workdir).config.train.learning_rate == 0.003


def test_another_variant_is_an_edit(record_format):
    start_run(workdir="run", record_format=record_format)
    assert_is_other_run("run", "backbone_weights is '' there", "retinanet:small")


def test_the_user_can_still_change_the_length_and_the_logging(record_format):
    start_run(workdir="run", record_format=record_format)
    change_recipe("config.train.update(learning_rate=1.0, evaluations=1)")
    changes = {"train.epochs": 10, "train.log_every": 3, "train.checkpoint_minutes": 30}
    recipe = start_run(workdir="run", overrides=changes).recipe
    assert (recipe.steps, recipe.log_every, recipe.peak_rate, len(recipe.evaluation_steps)) == (20, 3, 0.003, 4)
    assert (recipe.checkpoint_minutes, recipe.checkpoint_every) == (30, None)


def test_labels_that_are_read_differently_continue_the_run_until_they_are_edited(
    workdir, record_format, monkeypatch, capsys
):
    first = start_run(workdir=workdir, record_format=record_format)
    change_reader(monkeypatch, shift_boxes)
    resumed = start_run(workdir=workdir)
    assert (resumed.is_resumed, resumed.directory) == (True, first.directory)
    assert "reads the run's files differently" in capsys.readouterr().err
    edit_a_label()
    assert_is_other_run(workdir, "training data is")


@pytest.mark.parametrize("data", ["squares", "squares/data.yaml"])
@pytest.mark.parametrize("edit", ["label", "removed_label", "image", "classes"])
def test_an_edit_to_the_data_is_rejected_even_when_the_reader_changes_too(edit, data, record_format, monkeypatch):
    start_run(workdir="run", data=data, record_format=record_format)
    change_reader(monkeypatch, shift_boxes)
    time.sleep(0.02)
    {
        "label": edit_a_label,
        "removed_label": lambda: os.remove("squares/labels/train/00.txt"),
        "image": lambda: shutil.copyfile("squares/images/train/01.png", "squares/images/train/00.png"),
        "classes": lambda: None,
    }[edit]()
    assert_is_other_run("run", "training data is", data=data, classes=["red"] if edit == "classes" else None)


def test_a_copy_of_the_files_continues_the_run_after_a_reader_change(monkeypatch):
    start_run(workdir="squares/run")
    change_reader(monkeypatch, shift_boxes)
    shutil.copytree("squares", "elsewhere/squares", copy_function=shutil.copyfile)
    assert start_run(data="elsewhere/squares", workdir="elsewhere/squares/run").is_resumed


def test_a_first_release_run_continues_on_copied_files_when_the_reader_adds_an_unused_column(monkeypatch):
    start_run(workdir="run", record_format="first_release")
    change_reader(monkeypatch, lambda table: replace(table, keypoints=np.ones((len(table.boxes), 1, 3))))
    time.sleep(0.02)
    shutil.copytree("squares", "elsewhere/squares")
    assert start_run(data="elsewhere/squares", workdir="run").is_resumed


def test_examples_in_memory_continue_after_a_reader_change_unless_edited(monkeypatch):
    start_run(workdir="run", data=tiny.DATA)
    original = dataset_module.table_from_examples
    monkeypatch.setattr(dataset_module, "table_from_examples", lambda *a, **k: shift_boxes(original(*a, **k)))
    assert start_run(workdir="run", data=tiny.DATA).is_resumed
    edited = [tiny.DATA["val"][0] | {"labels": ["green"]}, *tiny.DATA["val"][1:]]
    assert_is_other_run("run", "validation data is", data=tiny.DATA | {"val": edited})


@pytest.mark.parametrize("names", [("red", "green"), ("green", "RED"), ("blue", "green", "red")])
def test_class_indices_stay_as_recorded(names, monkeypatch):
    first = start_run()
    indices = np.array([[name.lower() for name in names].index(name) for name in ("green", "red")])
    monkeypatch.setattr(dataset_module, "joined_classes", lambda _: ("green", "red"))
    monkeypatch.setattr(dataset_module, "chosen_classes", lambda *_: names)
    ids = tuple(range(len(names)))
    change_reader(monkeypatch, lambda t: replace(t, class_names=names, category_ids=ids, labels=indices[t.labels]))
    resumed = start_run()
    assert (resumed.is_resumed, resumed.model.class_names) == (True, ("green", "red"))
    np.testing.assert_array_equal(resumed.data.train.labels, first.data.train.labels)


def test_held_out_images_and_the_length_stay_as_recorded(monkeypatch):
    replace_text("squares/data.yaml", '"val": "images/val", ', "")
    for kind in ("images", "labels"):
        shutil.rmtree(f"squares/{kind}/val")
    first = start_run()
    monkeypatch.setattr(splitting, "VALIDATION_SHARE", 0.5)
    for _ in range(2):
        resumed = start_run()
        assert resumed.is_resumed
        assert (resumed.data.val.image_names, resumed.recipe) == (first.data.val.image_names, first.recipe)


def test_settings_fitted_to_the_data_stay_as_recorded(monkeypatch):
    first = start_run()
    monkeypatch.setattr(retinanet.PART, "fitted_to", lambda self, _: self.clone(anchor_size=9.0))
    assert start_run().model.module == first.model.module


def test_a_damaged_record_is_an_error_only_for_its_own_directory():
    directory = start_run().directory
    (directory / "request.json").write_text("{}")
    with pytest.raises(UserError, match=r"request\.json is damaged"):
        jaxdet.train("retinanet:shapes", data="squares", workdir=directory)
    assert not start_run(overrides={"seed": 1}).is_resumed


def test_a_run_resumes_bit_identically_after_a_release(train, unbroken, tmp_path, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "run", on_metrics=lambda row: 1 / (10 - row["step"]))
    change_base_config(monkeypatch, lambda config: config.train.update(weight_decay=0.5, label_smoothing=0.0))
    monkeypatch.setattr(tiny, "base_config", loading.base_config)
    rows = []
    train(tmp_path / "run", on_metrics=rows.append)
    assert rows[0]["step"] == 10
    assert_same_run(tmp_path / "run", unbroken.workdir)


def test_a_run_from_before_flip_pairs_keeps_flipping_left_and_right_classes():
    def get_flip(**arguments):
        started = start_run(rename={"red": "hand_L", "green": "hand_R"}, **arguments)
        return started.is_resumed, next(started.data.feed.batches(0, 1)).augmentation.flip

    assert get_flip(record_format="first_release") == (False, 0)
    assert get_flip() == get_flip() == (True, 0.5)


def test_a_run_keeps_its_splits_when_its_recipe_moves_to_the_test_split(record_format):
    shutil.copytree("squares", "other")
    data = {"data": ["squares", "other"]} if record_format == "current" else {}
    first = start_run(record_format=record_format, **data)
    change_recipe("config.train.validate_on = 'test'")
    second = start_run(**data)
    assert second.is_resumed and second.config.train.validate_on == "val"
    assert second.data.train.image_names == first.data.train.image_names
