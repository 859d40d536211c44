"""Lists the package's functions that no test enters, and those that only tests call.

It runs programs that use only the public API, and then the tests, under coverage.py. Its arguments
go to pytest. The lists are of what ran, so with fewer tests both have entries that all would clear.
"""

import ast
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import nearwise
from callers import DRIVER, LIBRARY

HERE = Path(__file__).resolve().parent
ROOT, PACKAGE = HERE.parent, Path(nearwise.__file__).parent
OUTPUT = ROOT / "build/coverage"
PYTEST = ["-m", "pytest", "-q", "-n", "2", "-p", "no:benchmark"]
#: The test that runs the manual's code and the examples.
MANUAL = "test_the_code_runs"
#: `pickle` calls these from C, so whoever pickles a model seems to call them.
PICKLING = {"__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"}
SETTINGS = """\
[run]
include = {package}/*
data_file = {output}/data
parallel = true
plugins = callers
# The other cores take no plug-ins.
core = ctrace
disable_warnings = no-data-collected

[callers]
package = {package}
drivers = {root}/tests
log = {output}/{stage}
"""


class Function(NamedTuple):
    file: str
    #: That of its first decorator, as in its code object.
    line: int
    last_line: int
    #: As `__qualname__`.
    name: str


#: Each function that ran, and its callers: functions, or `DRIVER` and `LIBRARY`.
Calls = dict[Function, set[Function | str]]


def is_declaration(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether it has no code to run, as with a protocol's method or an abstract one."""
    return all(
        (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        or ast.unparse(line).startswith("raise NotImplementedError")
        for line in node.body
    )


def functions_in(file: str, parent: ast.AST, prefix: str = "") -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        inner = prefix
        if isinstance(node, ast.ClassDef):
            inner = f"{prefix}{node.name}."
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            inner = f"{prefix}{node.name}.<locals>."
            if not is_declaration(node):
                line = min(part.lineno for part in (node, *node.decorator_list))
                yield Function(file, line, node.end_lineno or line, prefix + node.name)
        yield from functions_in(file, node, inner)


def public_objects() -> Iterator[object]:
    """What is in the `__all__` of a module whose name has no private part."""
    names = [module.name for module in pkgutil.walk_packages(nearwise.__path__, "nearwise.")]
    for module in map(import_module, ["nearwise", *(name for name in names if "._" not in name)]):
        yield from (getattr(module, name) for name in getattr(module, "__all__", ()))


def public_functions(functions: Iterable[Function]) -> set[Function]:
    """The public objects' own code, and the public and special methods that they inherit."""
    owners = {
        (sys.modules[each.__module__].__file__, each.__qualname__)
        for found in public_objects()
        if callable(found)
        for each in (found.__mro__ if inspect.isclass(found) else [found])
        if each.__module__.startswith("nearwise")
    }

    def is_public(function: Function) -> bool:
        owner, _, name = function.name.rpartition(".")
        if name in PICKLING or (function.file, function.name) in owners:
            return True
        return (function.file, owner) in owners and (name[0] != "_" or name.endswith("__"))

    return set(filter(is_public, functions))


def run(stage: str, *commands: list[str]) -> bool:
    """Whether each of the interpreter's command lines succeeded."""
    settings = OUTPUT / f"{stage}.ini"
    settings.write_text(SETTINGS.format(package=PACKAGE, output=OUTPUT, root=ROOT, stage=stage))
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    # With this variable, coverage.py starts in every interpreter, the tests' own children included.
    environment = {**os.environ, "PYTHONPATH": path, "COVERAGE_PROCESS_START": str(settings)}
    done = [subprocess.run([sys.executable, *c], cwd=ROOT, env=environment) for c in commands]
    return not any(process.returncode for process in done)


def drop_in_program() -> str:
    """The program that uses all of metric-learn's interface, on nearwise and without its output."""
    code = (ROOT / "bench/common/drop_in_program.py").read_text()
    code = code.replace("\nimport metric_learn\n", "\nfrom nearwise import metric_learn\n")
    return "import io, sys; sys.stdout = io.StringIO()\n" + code


def read_calls(stage: str, by_file: dict[str, list[Function]]) -> Calls:
    def around(file: str, line: int, name: str) -> Function | None:
        """The function with this code, or for a lambda or a comprehension, the one it is in."""
        inside = [each for each in by_file[file] if each.line <= line <= each.last_line]
        return max(inside, default=None) if name != "<module>" else None

    calls: Calls = defaultdict(set)
    logs = OUTPUT.glob(f"{stage}.[0-9]*")
    for callee, caller in map(
        json.loads, {t for log in logs for t in log.read_text().splitlines()}
    ):
        function = around(*callee)
        if function and function.line == callee[1] and function.name.endswith(callee[2]):
            # A module's or a class's body runs on import, whatever the tests do.
            calls[function].add(caller if isinstance(caller, str) else around(*caller) or LIBRARY)
    return calls


def reached(roots: set[Function], calls: Calls) -> set[Function]:
    found = set(roots)
    while more := {f for f, callers in calls.items() if f not in found and callers & found}:
        found |= more
    return found


def print_list(title: str, functions: set[Function]) -> None:
    print(f"\n{title}: {len(functions)}")
    for function in sorted(functions):
        print(f"  {os.path.relpath(function.file, ROOT)}:{function.line} {function.name}")


def report() -> None:
    by_file = {
        str(file): list(functions_in(str(file), ast.parse(file.read_text())))
        for file in PACKAGE.rglob("*.py")
    }
    functions = {function for some in by_file.values() for function in some}
    programs, tests = read_calls("programs", by_file), read_calls("tests", by_file)
    roots = public_functions(functions) | set(programs)
    roots |= {function for function, callers in tests.items() if LIBRARY in callers}
    unneeded = set(tests) - reached(roots, tests)
    # A call from itself or from a function within it is no use by other code.
    direct = {
        function
        for function in unneeded
        if DRIVER in tests[function]
        and all(
            caller == DRIVER
            or (caller.file == function.file and function.line <= caller.line <= function.last_line)
            for caller in tests[function]
        )
    }
    print_list("Entered by no test and no program", functions - set(tests) - set(programs))
    print_list("Entered by a program, but by no test", set(programs) - set(tests))
    print_list("Not public, and called by tests but by no other code of the package", direct)
    print_list("Not public, and called by the package only on behalf of those", unneeded - direct)


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    passed = run("programs", [*PYTEST, "-k", MANUAL], ["-c", drop_in_program()])
    passed &= run("tests", [*PYTEST, "-k", f"not {MANUAL}", *sys.argv[1:]])
    report()
    if not passed:
        sys.exit("A program or a test failed, so the lists may be too long.")


if __name__ == "__main__":
    main()
