"""Mixed tables as matrices: numbers standardised, categories one-hot, missing cells imputed."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from common.sets import Split, data_file

CLASSIFICATION = [
    *("adult", "car", "churn", "credit_g", "electricity", "eucalyptus", "page_blocks"),
    *("pendigits", "penguins", "phoneme", "spambase", "splice", "wine_white"),
]
#: These have a numeric target, which is cut into three classes of equal size.
REGRESSION = ["abalone", "bike", "california", "communities", "concrete", "cpu_act"]


def read_table(name: str, folder: str = "tables") -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(data_file(f"{folder}/{name}.csv.gz"), keep_default_na=False, na_values=[""])
    return table, table.pop("target")


@cache
def load_table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    table, target = read_table(name)
    classes = pd.qcut(target, 3) if name in REGRESSION else target
    return table, pd.factorize(classes, sort=True)[0]


def table_split(name: str, seed: int = 0) -> Split:
    """70% for training and 30% for testing, with the classes in proportion."""
    X, y = load_table(name)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y)
    return encoded(Split(X, y, X_test, y_test))


def encoded(split: Split) -> Split:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return split.mapped(encoder)
