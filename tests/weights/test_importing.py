"""Importing state dicts, by file and by short name."""

import dataclasses
import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pytest
import safetensors.numpy

import jaxdet
from jaxdet import UserError
from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.weights import published
from jaxdet.weights.importing import import_weights

FIELDS = {"backbone.depth": 10, "backbone.width": 2, "neck.channels": 4, "head_depth": 2}
CONFIG = load_config("retinanet:torchvision", {f"model.{field}": value for field, value in FIELDS.items()})
FLAGS = ["import_weights", "--config=retinanet:torchvision", *(f"--config.model.{k}={v}" for k, v in FIELDS.items())]


def state_dict(classes=91):
    """A narrow RetinaNet under the older names that torchvision's first released file has."""
    rng, state = np.random.default_rng(0), {}

    def conv(name, inputs, outputs, side, norm=None):
        state[f"{name}.weight"] = rng.normal(size=(outputs, inputs, side, side)).astype(np.float32)
        for leaf in (
            [f"{norm}.{x}" for x in ("weight", "bias", "running_mean", "running_var")] if norm else [f"{name}.bias"]
        ):
            state[leaf] = rng.uniform(0.5, 1, outputs).astype(np.float32)

    conv("backbone.body.conv1", 3, 2, 7, "backbone.body.bn1")
    for stage, (inputs, width) in enumerate([(2, 2), (2, 4), (4, 8), (8, 16)], 1):
        block = f"backbone.body.layer{stage}.0"
        conv(f"{block}.conv1", inputs, width, 3, f"{block}.bn1")
        conv(f"{block}.conv2", width, width, 3, f"{block}.bn2")
        if stage > 1:
            conv(f"{block}.downsample.0", inputs, width, 1, f"{block}.downsample.1")
            conv(f"backbone.fpn.inner_blocks.{stage - 2}", width, 4, 1)
            conv(f"backbone.fpn.layer_blocks.{stage - 2}", 4, 4, 3)
    for name in ("backbone.fpn.extra_blocks.p6", "backbone.fpn.extra_blocks.p7"):
        conv(name, 4, 4, 3)
    for head, output, count in (("classification", "cls_logits", classes), ("regression", "bbox_reg", 4)):
        for name, outputs in (("conv.0", 4), ("conv.2", 4), (output, 9 * count)):
            conv(f"head.{head}_head.{name}", 4, outputs, 3)
    return state


def saved(folder, state):
    safetensors.numpy.save_file(state, folder / "weights.safetensors")
    return folder / "weights.safetensors"


def test_older_names_import_with_cocos_classes(tmp_path):
    state = state_dict()
    model = import_weights(CONFIG, saved(tmp_path, state))
    kernel = model.variables["params"]["regressor"]["conv1"]["kernel"]
    assert kernel[0, 1, 2, 3] == state["head.regression_head.conv.2.weight"][3, 2, 0, 1]
    assert len(model.class_names) == 80 and model.slots[0] == model.slots[12] == -1
    assert [model.class_names[model.slots[slot]] for slot in (1, 13, 90)] == ["person", "stop sign", "toothbrush"]


def test_the_command_takes_names_and_does_not_hide_a_runs_model(tmp_path, capsys):
    (tmp_path / "names.txt").write_bytes("\ufeff__background__\r\n猫 \r\ndog\r\n\r\n".encode())
    flags = [*FLAGS, f"--weights={saved(tmp_path, state_dict(3))}", f"--names={tmp_path / 'names.txt'}"]
    assert main([*flags, f"--output={tmp_path / 'model'}"]) == 0
    model = jaxdet.load(tmp_path / "model").model
    assert (model.class_names, model.slots) == (("猫", "dog"), (-1, 0, 1))
    assert main([*flags, f"--output={tmp_path}"]) == 1
    assert "already holds a model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        (lambda state: state.pop("backbone.body.bn1.bias"), None, "backbone.body.bn1.bias is missing"),
        (lambda state: state.update(extra=np.ones(1)), None, "extra is unexpected"),
        (lambda state: state.update({"backbone.body.bn1.bias": np.ones(9)}), None, r"has shape \[9\], not \[2\]"),
        (lambda state: state.pop("head.regression_head.bbox_reg.bias"), None, "does not hold retinanet as torchvision"),
        (len, ["a", "b"], "2 names for 3 class outputs"),
        (len, ["a", "b", "a"], "given twice: a"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, change, names, message):
    change(state := state_dict(3))
    with pytest.raises(UserError, match=message):
        import_weights(CONFIG, saved(tmp_path, state), names)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a file on loopback under the short name `tiny`. Gives a function that edits the entry."""
    digest = hashlib.sha256(saved(tmp_path, state_dict()).read_bytes()).hexdigest()
    server = http.server.HTTPServer(("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    url = f"http://127.0.0.1:{server.server_port}/weights.safetensors"
    entry = published.Published(CONFIG, url, digest[:8], "", "", "")
    monkeypatch.setenv("JAXDET_CACHE", str(tmp_path / "cache"))
    yield lambda **changes: monkeypatch.setitem(published.PUBLISHED, "tiny", dataclasses.replace(entry, **changes))
    server.shutdown()
    server.server_close()


def test_a_short_name_downloads_once(publish, tmp_path):
    publish()
    assert jaxdet.load("tiny").class_names[0] == "person"
    (tmp_path / "weights.safetensors").unlink()
    assert jaxdet.load("tiny").class_names[0] == "person"


def test_a_bad_download_is_refused_and_not_cached(publish, tmp_path):
    publish(sha256_prefix="00000000")
    with pytest.raises(UserError, match="came with SHA-256"):
        jaxdet.load("tiny")
    (tmp_path / "weights.safetensors").unlink()
    with pytest.raises(UserError, match=r"could not download .*404"):
        jaxdet.load("tiny")
    assert [path.name for path in (tmp_path / "cache/models").iterdir() if path.suffix != ".lock"] == []


def test_models_lists_configs_and_weights(capsys):
    assert main(["models"]) == 0
    listing = capsys.readouterr().out
    assert "retinanet:small" in listing and "retinanet_resnet50_fpn_v2" in listing and "41.5" in listing
