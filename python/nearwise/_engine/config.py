"""What this installation runs on."""

import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

from nearwise._engine.extension import native
from nearwise._engine.threads import count_threads


def show_config() -> None:
    """Print the versions, instruction set, thread count and BLAS in use.

    Include its output in a report of a fault or of a slow fit.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.show_config()  # doctest: +ELLIPSIS, +NORMALIZE_WHITESPACE
           nearwise: ...
    instruction set: ...
            threads: ...
    """
    core = native()
    supported = ", ".join(core.supported_instruction_sets())
    blas = [
        f"{pool['internal_api']} {pool['version']} ({pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    facts = {
        "nearwise": version("nearwise"),
        "instruction set": f"{core.instruction_set()} (this CPU runs {supported})",
        "threads": f"{count_threads(None)}, on {'OpenMP' if core.has_openmp() else 'its own pool'}",
        "BLAS": ", ".join(blas) or "not identified",
        "compiler": core.compiler(),
        "platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
    }
    for name, fact in facts.items():
        print(f"{name:>15}: {fact}")
