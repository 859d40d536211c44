"""Small lessons for every class, as ids into X."""

import numpy as np

from helpers import blobs
from nearwise import metric_learn as ml

X, y = blobs(90, 4)
ROWS = np.arange(len(X))
QUADRUPLETS = np.column_stack(ml.Constraints(y).positive_negative_pairs(45, random_state=0))
#: Sorted by label, as wrap_pairs gives them.
PAIRS = np.concatenate([QUADRUPLETS[:, :2], QUADRUPLETS[:, 2:]])
SIGNS = np.repeat([1, -1], 45)
TRIPLETS = ml.Constraints(y).generate_knntriplets(X, 1, 1)

CLASSES = [getattr(ml, name) for name in ml.__all__ if hasattr(getattr(ml, name), "fit")]
ON_PAIRS = [ml.ITML, ml.MMC, ml.SDML]
ON_TUPLES = dict.fromkeys(ON_PAIRS, (PAIRS, SIGNS)) | {
    ml.LSML: (QUADRUPLETS,),
    ml.SCML: (TRIPLETS,),
}
ON_POINTS = [kind for kind in CLASSES if kind not in ON_TUPLES]
_SETTINGS = {"random_state": 0, "balance_param": 2e-4, "n_chunks": 20, "n_basis": 12, "beta": 1e-3}


def make(kind, **options):
    known = kind().get_params()
    return kind(**{name: value for name, value in _SETTINGS.items() if name in known} | options)


def lesson(kind):
    return ON_TUPLES.get(kind, (ROWS, y))


def fit(kind, **options):
    ids, *labels = lesson(kind)
    return make(kind, **options).fit(ids if "preprocessor" in options else X[ids], *labels)
