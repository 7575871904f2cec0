"""Runs each page's examples in order, in an empty folder, as its reader would."""

import doctest
import importlib
import os
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import jaxdet
from jaxdet import cli
from tests.inference.mock_hub import mock_hub
from tests.manual.pages import CODE, PAGES, ROOT, blocks_of, jaxdet_arguments
from tests.manual.stand_ins import NARROW_RETINANET, make_files, make_values

SHORT_RUN = {"train.steps": 2, "train.batch_size": 4, "image_size": 64}
BLOCKS = {page: blocks_of(page) for page in PAGES}


@pytest.fixture(autouse=True)
def untuned(monkeypatch):
    monkeypatch.setattr(cli, "tune_process", lambda: None)


@pytest.mark.parametrize("block", [block for page in BLOCKS.values() for block in page], ids=lambda block: block.place)
def test_a_block_is_run_or_says_why_not(block, monkeypatch):
    assert block.language in CODE, f"label it as one of {CODE}, or as text"
    if block.mark.startswith("run by "):
        runner, page = ROOT / block.mark.removeprefix("run by "), Path(block.place.partition(":")[0])
        assert page.name in runner.read_text("utf-8"), f"{runner} does not read {page}"
    else:
        assert block.mark in ("", "slow") or block.mark.startswith("not run: ")

    if block.language == "python":
        compile(block.code, block.place, "exec")
    for arguments in filter(None, map(jaxdet_arguments, block.commands() if block.language == "sh" else [])):
        monkeypatch.setattr(importlib.import_module(f"jaxdet.cli.{arguments[0]}"), "run", lambda _: 0)
        assert cli.main(arguments) == 0


def tiers():
    for page, blocks in BLOCKS.items():
        marks = {block.mark for block in blocks}
        if "" in marks:
            yield pytest.param(page, False, marks=pytest.mark.manual, id=page)
        if "slow" in marks:
            yield pytest.param(page, True, marks=pytest.mark.full, id=f"{page}-slow")


@pytest.mark.parametrize(("page", "slow"), list(tiers()))
def test_a_pages_examples_run(page, slow, tmp_path, monkeypatch):
    def short_run(*args, overrides=None, train=jaxdet.train, **options):
        assert slow, "mark a block that trains as slow"
        return train(*args, overrides={**(overrides or {}), **SHORT_RUN}, **options)

    monkeypatch.setattr(jaxdet, "train", short_run)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    blocks, names = [block for block in BLOCKS[page] if not block.mark or (slow and block.mark == "slow")], {}
    uploads = any("hf upload" in block.code for block in blocks)
    with mock_hub(tmp_path / "home") if uploads else nullcontext() as hub:
        for block in blocks:
            print(f"--- {block.place}")
            if block.language == "sh":
                for command in block.commands():
                    run_command(command, slow)
            else:
                run_python(block, names)
        if uploads:
            assert sorted(hub.files("your-name/cells")) == ["README.md", "model.json", "weights.safetensors"]


def run_command(command, slow):
    make_files(command)
    if (jaxdet_arguments(command) or [""])[0] == "train":
        assert slow, "mark a block that trains as slow"
        command = with_overrides(command, SHORT_RUN)
    elif "retinanet.pth" in command:
        command = with_overrides(command, NARROW_RETINANET)
    if command.startswith("jaxdet "):  # in this process, which has already imported everything
        assert cli.main(jaxdet_arguments(command)) == 0, command
    else:
        subprocess.run(["bash", "-ec", command], check=True)


def with_overrides(command, overrides):
    flags = [f"--config.{field}={value}" for field, value in overrides.items()]
    return shlex.join([*shlex.split(command, comments=True), *flags])


def run_python(block, names):
    make_files(block.code)
    if block.language == "pycon":
        test = doctest.DocTestParser().get_doctest(block.code, names, block.place, None, 0)
        assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
        names |= test.globs
    else:
        make_values(block.code, names)
        exec(compile(block.code, block.place, "exec"), names)
        if "get_config" in names:
            jaxdet.build(names.pop("get_config")(), num_classes=2)
