"""The examples and the code in the manual run, and the manual covers the public names."""

import inspect
import re
from pathlib import Path

import pytest

import nearwise as nw
from helpers import run_python

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def code_of(path):
    if path.name == "recipes.md":  # which make test-recipes runs
        return ""
    if path.suffix == ".py":
        return path.read_text()
    return "\n".join(re.findall(r"^```python\n(.*?)^```", path.read_text(), re.M | re.S))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [path for path in [*PAGES, *sorted(ROOT.glob("docs/examples/*.py"))] if code_of(path)],
    ids=lambda path: path.name,
)
def test_the_code_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python(code_of(path) + "\nprint('done')", MPLBACKEND="Agg").endswith("done")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_api_page_has_every_public_name_and_parameter():
    page = (ROOT / "docs/api.md").read_text()
    modules = [nw, nw.kernels, nw.evaluation, nw.datasets, nw.plot, nw.dask]
    for name, member in [(name, getattr(m, name)) for m in modules for name in m.__all__]:
        parameters = inspect.signature(member).parameters if callable(member) else ()
        for word in (name, *parameters):
            assert re.search(rf"\b{word}\b", page), (name, word)
    assert [name for name in nw.metric_learn.__all__ if f"`{name}" not in page] == []
