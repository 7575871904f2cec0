import os
import subprocess
import sys

import pytest

from jaxdet.cli import compilation_cache

# As in a notebook: JAX has already compiled something when the cache is switched on.
SCRIPT = """
import resource, sys, jax, numpy as np, jaxdet
jax.jit(lambda x: -x)(np.float32(1))
jaxdet.tune_process()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for room in sys.argv[1:]:
    jax.clear_caches()
    events.clear()
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), -1))
    answer = jax.jit(lambda x: x * 6)(np.int32(7))
    print(answer, "hit" if "/jax/compilation_cache/cache_hits" in events else "compiled")
"""


def compile_with(cache, *rooms):
    """What a new process prints when it compiles once for each limit on a file's size; -1 is none."""
    env = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-B", "-c", SCRIPT, *map(str, rooms)]
    ended = subprocess.run(command, env=env | {"JAXDET_CACHE": str(cache)}, capture_output=True, text=True, check=True)
    return ended.stdout.splitlines(), ended.stderr.splitlines()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_CACHE", str(tmp_path / "cache"))
    return compilation_cache.usable_folder()


@pytest.mark.slow
def test_an_entry_cut_off_by_a_full_disk_is_replaced_and_then_serves_the_next_process(folder):
    answers, (warning,) = compile_with(folder.parents[1], 100, 100)
    assert answers == ["42 compiled"] * 2 and "could not keep a compiled program" in warning
    assert [entry.stat().st_size for entry in folder.iterdir()] == [100]
    assert compile_with(folder.parents[1], -1) == (["42 compiled"], [])
    assert compile_with(folder.parents[1], -1) == (["42 hit"], [])


@pytest.mark.parametrize("fault", ["open to others", "a link", "another user's", "cannot be made"])
def test_an_unfit_folder_means_no_cache_and_one_warning(folder, fault, monkeypatch, capsys):
    home = folder.parent
    assert home.stat().st_mode & 0o777 == 0o700
    if fault == "open to others":
        home.chmod(0o777)
    elif fault == "a link":
        home.symlink_to(home.rename(home.with_name("elsewhere")))
    elif fault == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    else:
        monkeypatch.setenv("JAXDET_CACHE", f"{os.devnull}/cache")
    assert compilation_cache.usable_folder() is None
    (line,) = capsys.readouterr().err.splitlines()
    assert "will not be kept" in line


def test_each_kind_of_processor_and_number_of_threads_has_its_own_folder(folder, tmp_path, monkeypatch):
    def folder_for(flags, speed):
        (tmp_path / "cpuinfo").write_text(f"model name\t: EPYC\ncpu MHz\t\t: {speed}\nflags\t\t: {flags}\n")
        return compilation_cache.usable_folder()

    monkeypatch.setattr(compilation_cache, "_CPU_INFO", tmp_path / "cpuinfo")
    assert folder_for("avx2", 2000) == folder_for("avx2", 3000) != folder_for("avx2 avx512f", 2000)
    before = folder_for("avx2", 2000)
    monkeypatch.setenv("PJRT_NPROC", "77")
    assert folder_for("avx2", 2000) != before


def test_the_entries_unused_for_longest_go_first(folder, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 25)
    for name, (read, written) in {"old": (2, 2), "old but read": (9, 1), "new": (5, 5)}.items():
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (read, written))
    assert {entry.name for entry in compilation_cache.usable_folder().iterdir()} == {"old but read", "new"}
