import json

import pytest

from jaxdet.outputs import MANIFEST_NAME, list_generated_files


def test_list_generated_files_returns_relative_paths(tmp_path):
    assert list_generated_files(tmp_path) == set()
    entries = {name: {"command": "evaluate"} for name in ("metrics.json", "pictures/0_a.jpg")}
    (tmp_path / MANIFEST_NAME).write_text(json.dumps({"files": entries}))
    assert list_generated_files(tmp_path) == {"metrics.json", "pictures/0_a.jpg"}


@pytest.mark.parametrize("content", ["", "[]", '{"files": 3}', '{"files": {"a.jpg"'])
def test_list_generated_files_ignores_corrupt_manifest(tmp_path, content):
    (tmp_path / MANIFEST_NAME).write_text(content)
    assert list_generated_files(tmp_path) == set()
