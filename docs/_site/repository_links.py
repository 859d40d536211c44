"""Point links to the repository's files at their pages, so that one link works in both places."""

import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

DOCS = Path(__file__).resolve().parents[1]
EXAMPLES = DOCS / "examples"
PAGES = {
    DOCS.parent / "CHANGELOG.md": "/changelog.md",
    DOCS.parent / "README.md": "/index.md",
    EXAMPLES: "/gallery/index.rst",
    EXAMPLES / "README.rst": "/gallery/index.rst",
}
#: A relative link's path, without its anchor.
TARGET = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def page_for(file: Path) -> str | None:
    if file.suffix == ".py" and file.is_relative_to(EXAMPLES) and file.name != "demo.py":
        return f"/gallery/{file.relative_to(EXAMPLES).with_suffix('.rst').as_posix()}"
    if file.suffix == ".md" and file.is_relative_to(DOCS):
        return f"/{file.relative_to(DOCS).as_posix()}"
    return PAGES.get(file)


def redirect(folder: Path, text: list[str]) -> None:
    text[0] = TARGET.sub(lambda link: page_for((folder / link[0]).resolve()) or link[0], text[0])


def on_page(app: Sphinx, name: str, text: list[str]) -> None:
    page = Path(app.env.doc2path(name))
    if page.suffix == ".md":
        redirect(page.parent, text)


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("source-read", on_page)
    return {"parallel_read_safe": True}
