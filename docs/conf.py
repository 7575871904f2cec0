"""The site is built from the repository's root, so that a link means the same there as on GitHub."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "jaxdet"
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**.md"]
exclude_patterns = [".*", "build", "runs"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
highlight_language = "text"
default_role = "literal"  # docstrings put code in single backticks
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

smartquotes = False  # they would turn a flag's two dashes into one
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def _add_navigation(_: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        pages = re.findall(r"\]\(([\w/]+)\.md\)", source[0].partition("\n## Manual\n")[2])
    elif page == "docs/models":
        pages = ["families/*"]
    else:
        return
    source[0] += "\n".join(["\n```{toctree}", ":hidden:", ":glob:", *pages, "```\n"])


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_index)
