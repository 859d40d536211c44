"""The models that the table estimators are compared with, each given a table as it takes it."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

#: Boosting takes no more values in a column.
_MAX_CATEGORIES = 250


def with_dates_parsed(X: pd.DataFrame) -> pd.DataFrame:
    for name in X.filter(regex="_date$"):
        dates = pd.to_datetime(X[name])
        days = (dates - dates.min()).dt.days
        X = X.assign(**{name: days}, weekday=dates.dt.dayofweek, day_of_year=dates.dt.dayofyear)
    return X


def _text_columns(X: pd.DataFrame) -> list[str]:
    return [name for name in X if X[name].dtype.kind not in "biuf"]


def boosting(X: pd.DataFrame, is_regression: bool, groups: Any) -> tuple[Any, pd.DataFrame]:
    X = X.copy()
    for name in _text_columns(X):
        frequent = X[name].value_counts().index[:_MAX_CATEGORIES]
        X[name] = X[name].where(X[name].isin(frequent)).astype("category")
    Model = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    return Model(random_state=0), X


def catboost(X: pd.DataFrame, is_regression: bool, groups: Any) -> tuple[Any, pd.DataFrame]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    Model, text = CatBoostRegressor if is_regression else CatBoostClassifier, _text_columns(X)
    model = Model(cat_features=text, verbose=False, allow_writing_files=False)
    return model, X.fillna(dict.fromkeys(text, "missing"))


def linear(X: pd.DataFrame, is_regression: bool, groups: Any) -> tuple[Any, pd.DataFrame]:
    """Its penalty is chosen by cross-validation, by the training rows' `groups` if any."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    by_group = None if groups is None else list(GroupKFold(5).split(groups, groups=groups))
    if is_regression:
        model = RidgeCV(np.geomspace(1e-6, 1e4, 21), cv=by_group)
    else:
        splits = by_group or KFold(5, shuffle=True, random_state=0)
        strengths = np.geomspace(1e-3, 1e2, 11)
        model = LogisticRegressionCV(Cs=strengths, cv=splits, scoring="neg_brier_score")
    return make_pipeline(encoder, model), X


PEERS = {"boosting": boosting, "CatBoost": catboost, "linear": linear}
