"""What the studies of `nearwise.metric_learn` share: the sets, the options and the speeds."""

from functools import cache

from common.arguments import Parser
from common.fits import Outcome
from common.sets import Split, random_split
from common.suite import DENSE, UNSEEN, split_of

#: Larger sets are cut to this size, or few of metric-learn's fits would end.
MOST_ROWS, MOST_COLUMNS = 1000, 40
#: A fit that takes metric-learn longer than this should be so many times as fast.
SLOW, SPEED_UP = 0.5, 10
OURS_AND_THEIRS = "nearwise.metric_learn", "metric-learn"


@cache
def split(name: str, seed: int = 0) -> Split:
    part = (split_of if name in ("mnist", "usps", "isolet", *UNSEEN) else random_split)(name, seed)
    part = part.subsampled(MOST_ROWS, seed)
    return part.reduced(MOST_COLUMNS if part.X.shape[1] > MOST_COLUMNS else None)


def parser(doc: str, sets: list[str], classes: list[str], cap: float) -> Parser:
    made = Parser(doc)
    made.add_names("--sets", sets, DENSE + UNSEEN)
    made.add_names("--classes", classes)
    made.add_argument("--cap", type=float, default=cap, help="the most seconds for one fit")
    return made


def speed(ours: Outcome, theirs: Outcome) -> str:
    if ours.failure or theirs.failure not in (None, "capped"):
        return "–"
    return f"{'over ' * (theirs.failure == 'capped')}{theirs.seconds / ours.seconds:.1f}×"


def print_slow(races: dict[str, tuple[Outcome, Outcome]]) -> None:
    slow = {
        title: (ours, theirs)
        for title, (ours, theirs) in races.items()
        if theirs.seconds > SLOW and theirs.failure in (None, "capped")
    }
    short = [
        f"{title} ({speed(ours, theirs)})"
        for title, (ours, theirs) in slow.items()
        if ours.failure or theirs.seconds < SPEED_UP * ours.seconds
    ]
    print(f"\nFits that take metric-learn over {SLOW} s: {len(slow)}.", end=" ")
    print(f"Not shown to be {SPEED_UP} times as fast: {'; '.join(short) or 'none'}.")
