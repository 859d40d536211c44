"""Runs one program on metric-learn, and on nearwise with its import changed, and compares them.

It fails if a call differs in a way that is not listed here, or if a listed difference is gone.
"""

import io
import json
import re
import sys
from contextlib import redirect_stdout
from typing import Any

from common.processes import BENCH, Process
from common.report import print_row

#: Patterns of the calls that differ, and why they do.
KNOWN = {
    r"\w+: classes_": "`classes_` is the labels, −1 and 1, where metric-learn has 0 and 1",
    r"\w+: n_features_in_": "`n_features_in_` counts the features, and not a tuple's points",
    r"MMC\w*: diagonal=True": "a diagonal MMC has `n_iter_` and `converged_` too",
    r"SDML\w*: balance_param=0.5": "SDML lowers a balance at which metric-learn fails",
    r"SCML\w*: basis=\(4, 4\).*": "SCML takes an array of bases, on which metric-learn fails",
    r"SCML: fewer triplets than features": "SCML takes fewer triplets than features",
    r"ITML: bounds=\[0 5\]": "ITML takes a whole 0 as a bound, on which metric-learn fails",
    r"\w+: (one class|continuous labels)": "one class, or fractions as classes, is a ValueError",
    r"LSML\w*: (too few weights|weights=\(3,\).*)": "too few weights is a ValueError",
}


def printed_by(program: str) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        exec(program, {"__name__": "__main__"})
    return printed.getvalue()


def record_of(library: str, program: str) -> dict[str, Any]:
    with Process(library) as process:
        return json.loads(process.call(printed_by, program))


def main() -> int:
    program = (BENCH / "common/drop_in_program.py").read_text()
    changed = program.replace("\nimport metric_learn\n", "\nfrom nearwise import metric_learn\n")
    ours, theirs = record_of("nearwise", changed), record_of("metric-learn", program)
    unexplained = sorted(call for call in ours | theirs if ours.get(call) != theirs.get(call))
    print(f"{len(theirs):,} calls, of which {len(unexplained)} differ.\n")
    print_row("calls", "difference", is_header=True)
    n_gone = 0
    for pattern, reason in KNOWN.items():
        explained = [call for call in unexplained if re.fullmatch(pattern, call)]
        unexplained = [call for call in unexplained if call not in explained]
        n_gone += not explained
        print_row(len(explained), reason)
    for call in unexplained:
        print(f"\nNot listed: {call}\n  metric-learn: {theirs.get(call)}")
        print(f"  nearwise: {ours.get(call)}")
    return int(bool(unexplained or n_gone))


if __name__ == "__main__":
    sys.exit(main())
