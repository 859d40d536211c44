"""`Matcher` at its defaults: on Abt-Buy's test records, and on two long synthetic tables."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import nearwise as nw
from common.measure import peak_bytes, reset_peak, resident_bytes, timed
from common.report import print_table
from common.sets import data_file, embeddings, load_retrieval


def f1(links: np.ndarray, matches: np.ndarray) -> str:
    n_right = len(set(map(tuple, links)) & set(map(tuple, matches)))
    return f"{200 * n_right / (len(links) + len(matches)):.1f}"


def products() -> None:
    A, B, known, wanted = load_retrieval("embeddings/abt_buy")
    is_test = np.load(data_file("embeddings/abt_buy.npz"))["is_test"].astype(bool)
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    matches, table = np.column_stack([np.searchsorted(train, known[:, 0]), known[:, 1]]), {}
    for name, learner in ("the default", None), ('`"cosine"`', "cosine"):
        matcher, seconds = timed(nw.Matcher(learner).fit, A[train], B, matches)
        whole, alone = matcher.predict(A, B), matcher.predict(A[test], B)
        alone[:, 0] = test[alone[:, 0]]
        similarities, best = nw.Index(B, matcher.learner_).search(A, len(B))
        scores = np.take_along_axis(similarities, np.argsort(best), 1)
        assigned = np.column_stack(linear_sum_assignment(scores, maximize=True))
        table[name] = {
            "F1": f1(whole[is_test[whole[:, 0]]], wanted),
            "test rows alone": f1(alone, wanted),
            "each row's best": f1(np.column_stack([test, best[test, 0]]), wanted),
            "a full assignment": f1(assigned[is_test[assigned[:, 0]]], wanted),
            "summed probability": f"{matcher.predict_proba(A, B)[test].sum():.0f} of {len(wanted)}",
            "fit, s": f"{seconds:.1f}",
        }
    print_table("learner", table)


def long_tables(n_rows: int = 200_000) -> None:
    """Four fifths of the rows have a match."""
    A, B, noise = embeddings(3 * n_rows, 384).reshape(3, n_rows, 384)
    matched = np.flatnonzero(np.arange(n_rows) % 5)
    B[matched] = A[matched] + 1.5 * noise[matched]
    matches, before = np.column_stack([matched, matched]), resident_bytes()
    reset_peak()
    matcher, fitting = timed(nw.Matcher().fit, A, B, matches)
    links, predicting = timed(matcher.predict, A, B)
    row = {
        "fit, s": f"{fitting:.0f}",
        "predict, s": f"{predicting:.0f}",
        "MB beyond the input": f"{(peak_bytes() - before) / 2**20:.0f}",
        "F1": f1(links, matches),
    }
    print_table("tables", {f"2 × {n_rows:,} × 384": row})


if __name__ == "__main__":
    products()
    long_tables()
