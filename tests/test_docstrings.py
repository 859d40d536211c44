"""Every public name has an example that runs, and every public parameter is documented."""

import doctest
import inspect
import re
from functools import cached_property

import matplotlib.pyplot as plt
import pytest

import nearwise as nw


def exported(module):
    """The module and all that its `__all__` leads to, by dotted name."""
    found = {module.__name__: module}
    for name in module.__all__:
        member = getattr(module, name)
        is_module = inspect.ismodule(member)
        found |= exported(member) if is_module else {f"{module.__name__}.{name}": member}
    return found


def members_of(kind):
    """The public methods and properties of a class, but for those that scikit-learn defines."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        member = inspect.unwrap(member)
        is_ours = inspect.isfunction(member) and member.__module__.startswith("nearwise")
        if is_ours and not name.startswith("_"):
            yield f"{member.__module__}.{member.__qualname__}", member


def section(member, title):
    text = inspect.cleandoc(member.__doc__ or "")
    parts = re.split(r"^(\w[\w ]*)\n-{4,}\n", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def documented(member, title):
    """The names before the colons, in a section such as Parameters."""
    lines = re.findall(r"^\S[^:\n]*", section(member, title), re.M)
    return {name.strip(" *") for line in lines for name in line.split(",")}


# These three are imported on first use, and so are not in the package's `__all__`.
NAMES = exported(nw) | exported(nw.plot) | exported(nw.dask) | exported(nw.metric_learn)
METHODS = dict(
    pair for kind in NAMES.values() if inspect.isclass(kind) for pair in members_of(kind)
)
PUBLIC = {name: member for name, member in NAMES.items() if callable(member)}
CALLABLES = PUBLIC | METHODS
MODULES = {name: member for name, member in NAMES.items() if inspect.ismodule(member)}
EXAMPLES = {n: m for n, m in (MODULES | CALLABLES).items() if ">>>" in (m.__doc__ or "")}


@pytest.fixture
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_prints_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name].__doc__, {}, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_every_public_name_has_an_example():
    lacking = [name for name, member in PUBLIC.items() if ">>>" not in section(member, "Examples")]
    assert lacking == []


def test_every_public_constant_is_in_an_example_of_its_module():
    for name, member in NAMES.items():
        if not (callable(member) or inspect.ismodule(member)):
            module, _, constant = name.rpartition(".")
            assert constant in section(NAMES[module], "Examples"), name


def test_every_docstring_starts_with_a_summary_of_one_line():
    summaries = {n: (m.__doc__ or "").split("\n\n")[0] for n, m in (MODULES | CALLABLES).items()}
    assert [name for name, text in summaries.items() if not re.fullmatch(r".+\.", text)] == []


def test_the_documented_parameters_are_those_of_the_signature():
    wrong = {}
    for name, member in CALLABLES.items():
        if inspect.isclass(member) and issubclass(member, Exception):  # it has no signature
            continue
        parameters = set(inspect.signature(member).parameters) - {"self", "cls"}
        if differing := parameters ^ documented(member, "Parameters"):
            wrong[name] = differing
    assert wrong == {}


def test_every_saved_attribute_is_documented():
    for name, member in PUBLIC.items():
        fitted = {field for field in getattr(member, "_state", ()) if not field.startswith("_")}
        if hasattr(member, "fit"):
            assert fitted <= documented(member, "Attributes"), name
