"""What version 0.1.0 (commit 4c649ff) wrote and exposed. That code wrote `stored/`, so never regenerate it.

Its run trained `retinanet:shapes`, with the overrides in `expected.json`, on `squares/`, and was stopped at step 70.
"""

import json
import lzma
from functools import cache
from pathlib import Path

STORED = Path(__file__).parent / "stored"


@cache
def read_stored(name):
    content = (STORED / name).read_bytes()
    return json.loads(lzma.decompress(content) if name.endswith(".xz") else content)


def assert_released_parameter_paths(config_name, variable_shapes):
    """A released config, built for 91 classes, has the variables that it had. A newer config has no pin."""
    expected = read_stored("parameter_paths.json.xz").get(config_name)
    if expected is not None:
        assert {path: list(variable.shape) for path, variable in variable_shapes.items()} == expected
