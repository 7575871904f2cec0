"""Checks a built site: its links and anchors lead somewhere, it loads nothing from elsewhere, and its API is whole.

usage: python tests/manual/check_site.py build/site
"""

import importlib
import inspect
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup


def faults(site):
    pages = {path.resolve(): BeautifulSoup(path.read_bytes(), "html.parser") for path in site.rglob("*.html")}
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    for path, page in pages.items():
        for tag in page.select("[href], [src]"):
            link = urlsplit(address := tag.get("href") or tag.get("src") or "")
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            if link.scheme or link.netloc:
                if tag.name != "a":
                    yield f"{path} loads {address}"
            elif not target.exists() or (link.fragment and unquote(link.fragment) not in anchors.get(target, ())):
                yield f"{path} has a broken link to {address}"
    for path in site.rglob("*.css"):
        if re.search(r"""(url\(|@import )['"]?(https?:)?//""", path.read_text("utf-8")):
            yield f"{path} loads from another host"

    documented = anchors[(site / "docs/api.html").resolve()]
    for name in (anchor.removeprefix("module-") for anchor in documented if anchor.startswith("module-")):
        package = importlib.import_module(name)
        for member in package.__all__:
            value = getattr(package, member)
            if (inspect.isclass(value) or inspect.isroutine(value)) and f"{name}.{member}" not in documented:
                yield f"the API reference lacks {name}.{member}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
