"""Runs the examples in the docstrings and on the reference page."""

import doctest
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdet import losses, matching, ops

NAMES = {"jax": jax, "jnp": jnp, "ops": ops, "matching": matching, "losses": losses}
PUBLIC = {name: getattr(package, name) for package in (ops, matching, losses) for name in package.__all__}
PAGE = Path(__file__).parents[2] / "docs" / "building_blocks.md"


def run(text, names):
    with np.printoptions(precision=4, suppress=True):
        result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, dict(names), "", None, 0))
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in value.__doc__])
@pytest.mark.slow
def test_docstring(name):
    run(PUBLIC[name].__doc__, NAMES)


def test_page():
    text = PAGE.read_text(encoding="utf-8")
    assert [name for name in PUBLIC if f"`{name}" not in text] == []
    run(text.replace("```", "\n"), {})
