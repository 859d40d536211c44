"""What every learner that iterates promises."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from helpers import assert_close, blobs, learners_with, same_fit

iterative = pytest.mark.parametrize("Learner", learners_with("max_iter"))
# These descend on one loss until it is flat. The adapter takes batches until validation stops it.
monotone = pytest.mark.parametrize("Learner", learners_with("tol"))
labelled = pytest.mark.parametrize("Learner", learners_with("init"))


@pytest.fixture
def data():
    return blobs(400, 6, n_classes=5, separation=1)


@monotone
def test_the_report(Learner, data):
    model = Learner().fit(*data)
    assert model.converged_
    assert len(model.loss_curve_) == model.n_iter_ + 1
    assert (np.diff(model.loss_curve_) <= 0).all()
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@monotone
@pytest.mark.parametrize("verbose", [False, True])
def test_max_iter_warns_and_the_bar_shows_only_if_asked(Learner, verbose, data, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=3") as caught:
        model = Learner(tol=0, max_iter=3, verbose=verbose).fit(*data)
    assert caught[0].filename == __file__
    assert (model.n_iter_, model.converged_) == (3, False)
    assert ("3/3" in capsys.readouterr().err) == verbose


@monotone
def test_a_callback_sees_each_step_and_can_stop_the_fit(Learner, data):
    seen = []
    model = Learner(callback=lambda step: seen.append(step) or step.iteration == 2).fit(*data)
    assert [step.iteration for step in seen] == [1, 2]
    assert (model.n_iter_, model.converged_) == (2, False)
    assert seen[1].loss < seen[0].loss
    assert_close(seen[1].components, model.components_, 1e-12)


@pytest.mark.parametrize("Learner", learners_with("warm_start"))
def test_a_warm_start_goes_on_from_the_last_fit(Learner, data):
    model = Learner(warm_start=True).fit(*data)
    reached = model.loss_curve_[-1]
    assert model.fit(*data).loss_curve_[0] == pytest.approx(reached, rel=1e-4)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(data[0][:, :3], data[1])


@iterative
def test_the_backends_take_the_same_path(Learner):
    X, y = blobs(120, 4, separation=0.8)
    native, plain = (Learner(backend=backend).fit(X, y) for backend in ("native", "numpy"))
    np.testing.assert_allclose(native.loss_curve_[:4], plain.loss_curve_[:4], rtol=1e-4)
    assert native.loss_curve_[-1] == pytest.approx(plain.loss_curve_[-1], rel=1e-3)


@iterative
def test_threads_change_no_bit_between_runs_and_little_between_counts(Learner):
    X, y = blobs(2500, 12, n_classes=6, separation=1)
    first, again, alone = (Learner(n_jobs=n_jobs).fit(X, y) for n_jobs in (3, 3, 1))
    same_fit(first, again)
    assert alone.loss_curve_[-1] == pytest.approx(first.loss_curve_[-1], rel=5e-3)


@labelled
@pytest.mark.parametrize("init", ["auto", "identity", "pca", "lda", "rca", "random"])
def test_each_start_reduces_with_the_strongest_axis_first(Learner, init, data):
    model = Learner(3, init=init).fit(*data)
    assert model.components_.shape == (3, 6)
    assert (np.diff(model.transform(data[0]).var(axis=0)) <= 0).all()
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@labelled
def test_a_start_that_does_not_fit_is_refused(Learner, data):
    for options, message in [
        ({"init": np.eye(5)}, "a column for each"),
        ({"init": np.eye(2, 6), "n_components": 3}, "has 2 rows"),
        ({"init": np.zeros((2, 6))}, "one point"),
        ({"init": "lda", "n_components": 5}, "at most 4"),
        ({"init": "PCA"}, "'pca'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Learner(**options).fit(*data)


@labelled
def test_a_fit_that_stalls_is_not_called_converged(Learner, iris):
    X, y = iris
    with pytest.warns(ConvergenceWarning, match="stalled"):
        assert not Learner(alpha=0, init=1e-5 * np.eye(4)).fit(X, y).converged_


@monotone
def test_a_fit_that_can_go_no_lower_has_converged(Learner):
    X, y = blobs(60, 1, separation=2)
    assert Learner(tol=0).fit(X, y).converged_


@iterative
def test_a_callback_that_stops_the_last_step_leaves_the_fit_converged(Learner, data):
    n_iter = Learner().fit(*data).n_iter_
    assert Learner(callback=lambda step: step.iteration == n_iter).fit(*data).converged_


@iterative
def test_the_bar_is_complete_only_if_the_fit_ended_by_itself(Learner, data, capsys):
    n_iter = Learner(verbose=True).fit(*data).n_iter_
    assert f" {n_iter}/{n_iter} " in capsys.readouterr().err
    Learner(verbose=True, max_iter=99, callback=lambda step: step.iteration == 2).fit(*data)
    assert " 2/99 " in capsys.readouterr().err.split("\r")[-1]
