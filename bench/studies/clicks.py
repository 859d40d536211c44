"""The adapter at its defaults on logs that ask for the same items again, beside NUDGE."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from nudge import NUDGEM, NUDGEN

import nearwise as nw
from common.logs import LOGS, ndcg
from common.measure import timed
from common.report import print_table
from common.sets import Retrieval

DRAWS = 5


def _answers(data: Retrieval, pairs: np.ndarray) -> dict[str, Any]:
    return {"q_embs": data.queries[pairs[:, 0]], "q_ans_indx": pairs[:, 1:].tolist()}


def nudged(data: Retrieval, seed: int) -> Callable[[np.ndarray], float]:
    """The nDCG of some pairs under NUDGE-N or NUDGE-M, whichever a fifth of the clicks prefer.

    Those clicks choose its step too, and it is then fitted on all of them.
    """
    held, rest = np.split(
        np.random.default_rng(seed).permutation(data.train), [len(data.train) // 5]
    )

    def fitted(kind: type, step: float, pairs: np.ndarray) -> np.ndarray:
        with contextlib.redirect_stdout(io.StringIO()):
            sets = _answers(data, pairs), _answers(data, held)
            return kind().finetune_embeddings(data.items, *sets, gamma=step)

    def score(items: np.ndarray, pairs: np.ndarray) -> float:
        # NUDGE-M's items are ranked by their dot products.
        products = data.queries[pairs[:, 0]] @ items.T
        ranks = 1 + (products > products[np.arange(len(pairs)), pairs[:, 1], None]).sum(axis=1)
        return float(100 * np.mean((ranks <= 10) / np.log2(ranks + 1)))

    steps = 0.005, 0.02, 0.05, 0.1, 0.2, 0.4
    settings = [(kind, step) for kind in (NUDGEN, NUDGEM) for step in steps]
    best = max(settings, key=lambda each: score(fitted(*each, rest), held))
    return partial(score, fitted(*best, data.train))


def one_draw(data: Retrieval, seed: int) -> list[float]:
    """Cosine's nDCG, the gains on all, clicked and other items of both methods, and the seconds."""
    fit = nw.EmbeddingAdapter(random_state=seed).fit_retrieval
    adapter, seconds = timed(fit, data.queries, data.items, data.train)
    is_clicked = np.isin(data.test[:, 1], data.train[:, 1])
    parts, found = (data.test, data.test[is_clicked], data.test[~is_clicked]), [ndcg(data)]
    for score in (lambda pairs: ndcg(data._replace(test=pairs), adapter)), nudged(data, seed):
        found += [score(p) - ndcg(data._replace(test=p)) if len(p) else np.nan for p in parts]
    return [*found, seconds]


def main() -> None:
    table = {}
    for name, make in LOGS.items():
        runs = np.array([one_draw(make(seed), seed) for seed in range(DRAWS)])
        cosine, every, clicked, others, *theirs, _ = runs.mean(axis=0)
        has_others = not np.isnan(others)
        table[name] = {
            "items": f"{len(make(0).items):,}",
            "clicks": f"{len(make(0).train):,}",
            "cosine": f"{cosine:.1f}",
            "adapter": f"{every:+.1f}",
            "clicked items": f"{clicked:+.1f}",
            "other items": f"{others:+.1f} ({runs[:, 3].min():+.1f})" * has_others,
            "NUDGE": f"{theirs[0]:+.1f}",
            "its other items": f"{theirs[2]:+.1f}" * has_others,
            "most behind NUDGE": f"{(runs[:, 4] - runs[:, 1]).max():.1f}",
            "longest fit, s": f"{runs[:, -1].max():.1f}",
        }
    print_table("log", table)


if __name__ == "__main__":
    main()
