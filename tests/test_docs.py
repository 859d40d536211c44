"""The code in the manual runs, and its links lead somewhere. The site's build runs the gallery."""

import re
from pathlib import Path

import pytest

from helpers import run_python

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```(\S*)\n(.*?)^```", re.M | re.S)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def code_of(page):
    if page.name == "recipes.md":  # which make test-recipes runs
        return ""
    blocks = FENCED.findall(page.read_text("utf-8"))
    return "\n".join(code for language, code in blocks if language == "python")


def prose_of(page):
    """Without the code, in which a comment looks like a heading."""
    return FENCED.sub("", page.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python(code_of(page) + "\nprint('done')", MPLBACKEND="Agg").endswith("done")


@pytest.mark.slow
def test_the_demo_runs_without_extras_and_prints_ascii():
    code = f"""
        import runpy, sys

        class NoExtras:
            def find_spec(self, name, *_):
                if name in ("dask", "faiss", "matplotlib", "pandas", "polars", "pyarrow"):
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, NoExtras())
        runpy.run_path({str(ROOT / "docs/examples/demo.py")!r})
    """
    assert "automatic vote" in run_python(code, PYTHONIOENCODING="ascii")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose_of(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
