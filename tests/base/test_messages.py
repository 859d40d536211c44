"""A newcomer's usual mistakes get a message that names the remedy."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import nearwise as nw
from helpers import blobs

X, Y = blobs(60, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
MISTAKES = {
    "get_indexer": lambda: nw.EmbeddingAdapter().fit_retrieval(X, X, [("q1", "d1")]),
    "TruncatedSVD": lambda: nw.Index(csr_array(X), "cosine"),
    "np.stack": lambda: nw.PairClassifier("cosine").fit(X, Y > 0),
    r"\[X\] for one row": lambda: nw.RCA().fit(X, Y).transform(X[0]),
    "text to numbers": lambda: nw.KNNRegressor().fit(X, [f"${each}" for each in np.arange(60)]),
    "^B": lambda: nw.RCA().fit_pairs(FRAME.add_suffix("_x"), FRAME.add_suffix("_y")),
    "its transform": lambda: nw.Index(X, nw.metric_learn.LFDA().fit(X, Y)),
    "metric_learn's": lambda: nw.save(nw.metric_learn.LFDA().fit(X, Y), io.BytesIO()),
}


@pytest.mark.parametrize("remedy", MISTAKES)
def test_the_remedy_is_named(remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        MISTAKES[remedy]()
