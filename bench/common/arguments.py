"""The studies' command lines."""

import argparse
from collections.abc import Iterable


class Parser(argparse.ArgumentParser):
    def __init__(self, doc: str) -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)

    def add_names(self, option: str, default: Iterable[str], others: Iterable[str] = ()) -> None:
        """An option that narrows a study to some of the `default` names, or takes `others`."""
        names = list(default)
        choices = list(dict.fromkeys([*names, *others]))
        self.add_argument(
            option,
            nargs="+",
            choices=choices,
            default=names,
            metavar="NAME",
            help=f"any of {' | '.join(choices)}",
        )
