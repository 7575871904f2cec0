"""Four simulated devices, run-time checks of the shape annotations, and the fixtures for outside data and peers."""

import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
if "HF_HUB_ETAG_TIMEOUT" in os.environ:  # as in jaxdet.weights.hub, for the peers and the `hf` command
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ["HF_HUB_ETAG_TIMEOUT"]), 24 * 3600))
_cache = tempfile.TemporaryDirectory(prefix="jaxdet-tests-")
os.environ["JAXDET_CACHE"] = _cache.name

install_import_hook(["jaxdet.nn", "jaxdet.detectors"], "beartype.beartype")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def no_compilation_cache_from_commands():
    """A command that a test runs in this process would switch it on for every later test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxdet.cli.process.cache_compilations", lambda: None)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data beside the checkout. Mark tests that use it `real_data`."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") and folder.parent.exists() else pytest.skip
        stop(f"no real data at {folder}")
    return folder


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """`peer(script, inputs)` runs `tests/peers/<script>.py IN OUT` in the peers' environment, through pickles.

    Mark tests that use it `peer`.
    """
    python = os.environ.get("JAXDET_PEER_PYTHON")
    if not python:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("JAXDET_PEER_PYTHON is not set; see .ci/run")

    def call(script, inputs):
        folder = tmp_path_factory.mktemp("peer")
        (folder / "in").write_bytes(pickle.dumps(inputs))
        subprocess.run([python, ROOT / "tests" / "peers" / f"{script}.py", folder / "in", folder / "out"], check=True)
        return pickle.loads((folder / "out").read_bytes())

    return call


@pytest.fixture(params=["cpu", "gpu"])
def lowering_target(request):
    """Runs the test once under each of these lowering targets."""
    from jaxdet.platforms import lowered_for

    with lowered_for(request.param):
        yield request.param
