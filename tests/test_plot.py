import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nearwise as nw

plt.switch_backend("agg")


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_curves_are_drawn_as_given(ax):
    assert nw.plot.purity({"a": [0.9, 0.8]}, ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[1, 0.9], [2, 0.8]]
    nw.plot.roc({"b": ([0, 0, 1], [0, 0.5, 1])}, ax=ax)
    assert ax.lines[-1].get_label() == "b (0.750)"


def test_the_loss_and_the_spectrum(ax, iris):
    model = nw.NCA().fit(*iris)
    np.testing.assert_array_equal(
        nw.plot.loss_curve(model, ax=ax).lines[0].get_ydata(), model.loss_curve_
    )
    for learner in (model, nw.MMC(diagonal=True).fit(*iris)):
        stretches = nw.plot.spectrum(learner, ax=ax).lines[-1].get_ydata()
        wanted = np.linalg.eigvalsh(learner.get_mahalanobis_matrix())[::-1]
        np.testing.assert_allclose(stretches**2, wanted, atol=1e-12)
    with pytest.raises(ValueError, match="no loss curve"):
        nw.plot.loss_curve(nw.RCA().fit(*iris), ax=ax)


def test_the_embedding_is_the_learners(ax, iris):
    X, y = iris
    model = nw.LMNN(2).fit(X, y)
    nw.plot.embedding(X, y, metric=model, ax=ax)
    np.testing.assert_allclose(ax.collections[2].get_offsets(), model.transform(X[y == 2]))


def test_neighbours_as_pictures(ax, digits):
    X, y = digits
    model = nw.CodingSimilarity().fit(X, y)
    nw.plot.neighbors(X, 5, metric=model, y=y, n_neighbors=4, image_shape=(8, 8), ax=ax)
    before, after = (nw.Index(X, metric).search(None, 4)[1][5] for metric in (None, model))
    shown = [image.get_array().ravel() for image in ax.images]
    np.testing.assert_array_equal(shown, X[[5, *before, 5, *after]])
    assert len(ax.patches) == (y[[*before, *after]] != y[5]).sum()


def test_neighbours_as_points(ax, iris):
    X, y = iris[0][:, :2], iris[1]
    model = nw.RCA().fit(X, y)
    nw.plot.neighbors(X, 60, metric=model, ax=ax)
    wanted = X[nw.Index(X, model).search(None, 8)[1][60]]
    np.testing.assert_array_equal(ax.collections[2].get_offsets(), wanted)


def test_cosine_draws_the_rows_at_unit_length(ax):
    X = [[3, 4], [0, 2], [30, 41]]
    nw.plot.embedding(X, [0, 0, 1], metric="cosine", ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[0.6, 0.8], [0, 1]])
    nw.plot.neighbors(X, 0, metric="cosine", n_neighbors=1, ax=ax)
    np.testing.assert_array_equal(ax.collections[4].get_offsets(), [X[2]])


def test_rows_in_no_group_are_not_drawn_as_a_class(ax):
    X, y = np.arange(8.0).reshape(4, 2), [-1, -1, 0, 0]
    nw.plot.embedding(X, y, ax=ax)
    assert [points.get_label() for points in ax.collections] == ["0", "no group"]
    nw.plot.neighbors(X, 0, metric=None, y=y, n_neighbors=1, image_shape=(1, 2), ax=ax)
    assert len(ax.patches) == 1


def test_importances_are_drawn_by_name_with_the_largest_on_top(ax, iris):
    names = np.array(["a", "b", "$^c$^", "d"])
    model = nw.KNNClassifier(nw.RCA()).fit(pd.DataFrame(iris[0], columns=names), iris[1])
    largest = np.argsort(-model.feature_importances_)[:3]
    assert nw.plot.importances(model, top=3, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == model.feature_importances_[largest].tolist()
    assert [text.get_text().replace("\\", "") for text in ax.get_yticklabels()] == [*names[largest]]
    assert ax.yaxis_inverted()
    ax.clear()
    nw.plot.importances(nw.RCA().fit(*iris), ax=ax)
    assert ax.get_yticklabels()[0].get_text() == f"x{largest[0]}"
    with pytest.raises(ValueError, match="learner is None"):
        nw.plot.importances(nw.KNNClassifier().fit(*iris), ax=ax)
