"""Every real set by name, and which of them the defaults were designed on."""

import numpy as np
import scipy.sparse

from common.sets import Split, data_file, load, official_split, random_split
from common.tables import CLASSIFICATION, REGRESSION, table_split

DENSE = [
    *("balance", "ionosphere", "iris", "isolet", "letter", "mnist", "news20_lsa200", "orl"),
    *("pima", "segment", "soybean_small", "usps", "vehicle", "wdbc", "wine", "yaleb"),
]
TABLES = CLASSIFICATION + REGRESSION
LABELLED = [*DENSE, *TABLES, "embeddings/banking77", "news20_counts"]
RETRIEVAL = ["embeddings/abt_buy", "embeddings/medquad", "embeddings/squad"]
#: No default was chosen with a look at these.
UNSEEN = ["credit_g", "electricity", "eucalyptus", "pendigits", "phoneme", "splice", *REGRESSION]


def split_of(name: str, seed: int = 0) -> Split:
    """The official split if there is one, and else a random one."""
    if name in TABLES:
        return table_split(name, seed)
    if name == "news20_counts":
        X = scipy.sparse.csr_array(scipy.sparse.load_npz(data_file(f"{name}.npz")), dtype=float)
        with np.load(data_file(f"{name}.npz")) as arrays:
            y, is_test = arrays["y"], arrays["is_test"].astype(bool)
        return Split(X[~is_test], y[~is_test], X[is_test], y[is_test])
    return random_split(name, seed) if load(name).is_test is None else official_split(name)
