"""Runs one program on metric-learn, and on nearwise with its import changed, and compares them.

It fails if a call differs in a way that is not listed here, or if a listed difference is gone.
"""

import json
import re
import subprocess
import sys
from typing import Any

from contest import HERE, OLD_PYTHON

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


def record_of(python: Any, program: str) -> dict[str, Any]:
    done = subprocess.run([python, "-"], input=program.encode(), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def main() -> int:
    program = (HERE / "drop_in_program.py").read_text()
    changed = program.replace("\nimport metric_learn\n", "\nfrom nearwise import metric_learn\n")
    ours, theirs = record_of(sys.executable, changed), record_of(OLD_PYTHON, program)
    unexplained = sorted(call for call in ours | theirs if ours.get(call) != theirs.get(call))
    print(f"{len(theirs):,} calls, of which {len(unexplained)} differ.\n")
    print("| calls | difference |\n|---|---|")
    n_gone = 0
    for pattern, reason in KNOWN.items():
        explained = [call for call in unexplained if re.fullmatch(pattern, call)]
        unexplained = [call for call in unexplained if call not in explained]
        n_gone += not explained
        print(f"| {len(explained)} | {reason} |")
    for call in unexplained:
        print(f"\nNot listed: {call}\n  metric-learn: {theirs.get(call)}")
        print(f"  nearwise: {ours.get(call)}")
    return int(bool(unexplained or n_gone))


if __name__ == "__main__":
    sys.exit(main())
