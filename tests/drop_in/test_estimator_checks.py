"""scikit-learn's estimator checks, on all seventeen classes."""

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import estimator_checks_generator

from drop_in.cases import CLASSES, ON_TUPLES, X, lesson
from nearwise import metric_learn as ml

# The checks pass tiny random tables, and set the parameters' old names. Both are warned of.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.* is an old name:FutureWarning"),
]


class OnRows:
    """The checks pass only tables, so this makes tuples of their rows for the class to read.

    Those for classifiers are left out, since they want a class for each row, and not ±1 a tuple.
    """

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags, tags.input_tags.two_d_array = None, None, True
        return tags

    def _tuples(self, X, axes):
        if issparse(X) or (rows := np.asarray(X)).ndim != 2:
            return X
        return np.stack([np.roll(rows, at * at, axes) for at in range(self.size)], axis=1)

    def fit(self, X, y=None):
        tuples = self._tuples(X, (0, 1))
        if self.size > 2:
            return super().fit(tuples)
        return super().fit(tuples, None if y is None else np.resize([1, -1], len(np.asarray(y))))

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)

    def decision_function(self, X):
        # A row's tuple must not depend on the other rows.
        return super().decision_function(self._tuples(X, 1))

    def score(self, X, y=None):
        return self.decision_function(X).mean()


ON_ROWS = {
    kind: type(f"{kind.__name__}OnRows", (OnRows, kind), {"size": lesson(kind)[0].shape[1]})
    for kind in ON_TUPLES
}
# Pickle finds a class by its name in its module.
globals().update({made.__name__: made for made in ON_ROWS.values()})

#: Checks, and what in metric-learn's interface rules them out.
RULED_OUT = {ml.RCA: {"check_fit_score_takes_y": "fit's second argument is named chunks"}}


def checks():
    for kind in CLASSES:
        # As in metric-learn, the default of 100 chunks is refused on fewer than 200 rows.
        model = ON_ROWS.get(kind, kind)(**({"n_chunks": 3} if kind is ml.RCA_Supervised else {}))
        for _, check in estimator_checks_generator(model):
            name = getattr(check, "func", check).__name__
            reason = RULED_OUT.get(kind, {}).get(name)
            marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
            yield pytest.param(model, check, marks=marks, id=f"{kind.__name__}-{name}")


@pytest.mark.parametrize(("model", "check"), list(checks()))
def test_check(model, check):
    check(model)


@pytest.mark.parametrize("kind", ON_TUPLES)
def test_the_tags_say_that_a_table_of_ids_needs_a_preprocessor(kind):
    assert not get_tags(kind()).input_tags.two_d_array
    assert get_tags(kind(preprocessor=X)).input_tags.two_d_array
