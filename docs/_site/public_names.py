"""The public names: what their pages list, links to them, and a check that none is missing."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.transforms import SphinxTransform
from sphinx.util import logging

import nearwise as nw

#: The methods from scikit-learn that a class's page names. The rest are for its own use.
INHERITED = "fit_transform", "score", "get_params", "set_params", "set_output"
HIDDEN = re.compile(r"_|get_metadata_routing|set_\w+_request")
#: On this page a bare `NCA` may be any of three libraries' classes.
COMPARES_LIBRARIES = "guide/migrating"
#: The pages that are about one module.
MODULE_OF = dict.fromkeys(["guide/dask", "reference/dask", "studies/dask"], "dask")
#: A name, alone or at the start of a call.
NAME = re.compile(r"(?:nw\.|nearwise\.)?([\w.]+)(?:\(.*\))?", re.DOTALL)
#: As in "scikit-learn's `KNeighborsTransformer`".
OTHER_OWNER = re.compile(r"(?<!nearwise)(?<!s)'s\s$|s's?\s$")


def walk(module: Any) -> Iterator[tuple[str, Any]]:
    yield module.__name__, module
    for name in module.__all__:
        member = getattr(module, name)
        yield from (
            walk(member) if inspect.ismodule(member) else [(f"{module.__name__}.{name}", member)]
        )


# The last three are imported on first use, and so are not in `nearwise.__all__`.
PUBLIC = dict(pair for module in (nw, nw.plot, nw.dask, nw.metric_learn) for pair in walk(module))


def is_ours(member: Any) -> bool:
    return inspect.unwrap(member).__module__.startswith("nearwise")


def own_methods(name: str) -> list[str]:
    found = inspect.getmembers(PUBLIC[name], lambda m: inspect.isfunction(m) or inspect.ismethod(m))
    names = [name for name, method in found if not HIDDEN.match(name) and is_ours(method)]
    return sorted(names, key=lambda name: not name.startswith("fit"))


def inherited_methods(name: str) -> list[str]:
    return [m for m in INHERITED if hasattr(PUBLIC[name], m) and m not in own_methods(name)]


def own_properties(name: str) -> list[str]:
    """Those with a docstring, unless the class lists them among its attributes."""
    kind = PUBLIC[name]
    listed = inspect.getdoc(kind).partition("\nAttributes\n")[2]
    return [
        name
        for name, member in inspect.getmembers(kind, lambda m: isinstance(m, property))
        if not name.startswith("_")
        and member.__doc__
        and not re.search(rf"^(\w+, )*{name}\b", listed, re.MULTILINE)
    ]


@cache
def spellings() -> dict[str, str]:
    """The full name for each way to write a public name, less any `nearwise.` before it."""
    names = [name for name in PUBLIC if name != "nearwise"]
    classes = [name for name in names if inspect.isclass(PUBLIC[name])]
    methods = [f"{name}.{m}" for name in classes for m in own_methods(name) + own_properties(name)]
    table = {name.removeprefix("nearwise."): name for name in names + methods}
    # A name of several words needs no module, if only one module has it.
    lasts = [name.rpartition(".")[2] for name in names]
    for name, last in zip(names, lasts, strict=True):
        if "_" in last and lasts.count(last) == 1 and not inspect.ismodule(PUBLIC[name]):
            table[last] = name
    return table


def target_of(text: str, page: str, parameters: set[str]) -> str | None:
    if not (match := NAME.fullmatch(text)):
        return None
    name, table = match[1], spellings()
    if match.start(1) > 0:
        return table.get(name)
    if name in parameters:
        return None
    if page == COMPARES_LIBRARIES and f"metric_learn.{name}" in table:
        return None if name in table else table[f"metric_learn.{name}"]
    # A docstring means its own class's or module's name first. Any learner has the other two.
    owner = MODULE_OF.get(page) or page.partition("generated/nearwise.")[2].partition(".")[0]
    found = table.get(f"{owner}.{name}") if name not in ("fit", "transform") else None
    found = found or table.get(name)
    # A bare `dask` or `datasets` is as likely to be another package.
    return None if inspect.ismodule(PUBLIC.get(found)) else found


def can_be_link(code: nodes.literal) -> bool:
    unlinked = nodes.reference, nodes.title, addnodes.pending_xref, addnodes.desc_signature
    parent = code.parent
    if (at := parent.index(code)) and OTHER_OWNER.search(parent[at - 1].astext()):
        return False
    while parent and not isinstance(parent, (*unlinked, addnodes.download_reference)):
        parent = parent.parent
    return parent is None


class LinkNames(SphinxTransform):
    """Turn code that is a public name into a link to its page."""

    default_priority = 700

    def apply(self) -> None:
        page = self.env.docname
        parameters = {
            node.astext().partition("=")[0]
            for node in self.document.findall(addnodes.desc_parameter)
        }
        for code in list(self.document.findall(nodes.literal)):
            target = can_be_link(code) and target_of(code.astext(), page, parameters)
            if target and page != f"api/generated/{target}":
                link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
                code.parent.replace(code, link)
                link += code


class KeepTrailingUnderscores(SphinxTransform):
    """reStructuredText takes a bare fitted attribute, such as n_iter_, for a link."""

    default_priority = 100

    def apply(self) -> None:
        for link in list(self.document.findall(nodes.reference)):
            if link.get("refname") and re.fullmatch(r"\w+_", link.rawsource):
                self.document.refnames[link["refname"]].remove(link)
                link.replace_self(nodes.Text(link.rawsource))


def keep_attribute_text(app: Sphinx, *arguments: Any) -> None:
    """numpydoc would replace what a class says of a property, but not of an escaped name."""
    *_, lines = arguments
    lines[:] = [re.sub(r"^(\w+)_(?= :|$)", r"\1\\_", line) for line in lines]


def resolve_see_also(app: Sphinx, env: BuildEnvironment, link: Any, text: Any) -> Any:
    """Sphinx looks for a See Also entry only in the docstring's own module."""
    target = link.get("refdomain") == "py" and spellings().get(link["reftarget"])
    if not target:
        return None
    return env.domains["py"].resolve_xref(
        env, link["refdoc"], app.builder, "obj", target, link, text
    )


def remove_old_pages(app: Sphinx, config: Any) -> None:
    """Autosummary leaves the page of a name that has gone, and the build then fails on it."""
    files = {config.autosummary_filename_map.get(name, name) for name in PUBLIC}
    for page in Path(app.srcdir).glob("api/generated/*.rst"):
        if page.stem not in files:
            page.unlink()


def require_every_name(app: Sphinx, env: BuildEnvironment) -> None:
    for name in sorted(PUBLIC.keys() - env.domains["py"].objects.keys()):
        logging.getLogger(__name__).warning("%s is public, but not in docs/api/index.md", name)


def template_context() -> dict[str, dict[str, list[str]]]:
    """What the templates list for each name. It is plain data, since Sphinx pickles it."""
    classes = [name for name, member in PUBLIC.items() if inspect.isclass(member)]
    context = {
        lister.__name__: {name: lister(name) for name in classes}
        for lister in (own_methods, inherited_methods, own_properties)
    }
    modules = {name: m.__all__ for name, m in PUBLIC.items() if inspect.ismodule(m)}
    return {**context, "exported": modules}


def setup(app: Sphinx) -> dict[str, Any]:
    app.config.autosummary_context = template_context()
    app.add_transform(KeepTrailingUnderscores)
    app.add_transform(LinkNames)
    app.connect("config-inited", remove_old_pages)
    app.connect("autodoc-process-docstring", keep_attribute_text, priority=400)
    app.connect("missing-reference", resolve_see_also)
    app.connect("env-check-consistency", require_every_name)
    return {"parallel_read_safe": True}
