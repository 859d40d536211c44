import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import config_context, get_config
from sklearn.cluster import DBSCAN
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import nearwise as nw
from helpers import assert_close, blobs

ROWS, CLASSES = blobs(100, 5)
X, Y, Q = ROWS[:80], CLASSES[:80], ROWS[80:]


def assert_same_graph(ours, theirs):
    assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    assert_close(ours.data, theirs.data, 1e-6)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 6, 79])
def test_the_graph_is_scikit_learns(mode, metric, k):
    ours = nw.KNeighborsTransformer(metric, n_neighbors=k, mode=mode)
    theirs = KNeighborsTransformer(metric=metric, n_neighbors=k, mode=mode)
    assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X))
    assert_same_graph(ours.transform(Q), theirs.transform(Q))
    assert ours.n_samples_fit_ == theirs.n_samples_fit_
    np.testing.assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="an older scikit-learn")
def test_the_sparse_type_follows_scikit_learns_setting():
    with config_context(sparse_interface="sparray"):
        assert type(nw.KNeighborsTransformer().fit_transform(X)) is csr_array


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_row_comes_first_among_its_copies_and_zeros_are_stored(backend):
    graph = nw.KNeighborsTransformer(n_neighbors=2, backend=backend).fit_transform(X[[0] * 4])
    assert graph.indices.reshape(4, 3).tolist() == [[0, 1, 2], [1, 0, 2], [2, 0, 1], [3, 0, 1]]
    assert graph.data.tolist() == [0] * 12


def test_a_learner_is_copied_and_fitted_unless_it_is_frozen():
    pipeline = make_pipeline(StandardScaler(), nw.RCA(3))
    model = nw.KNeighborsTransformer(pipeline)
    graph = model.fit_transform(X, Y)
    assert not hasattr(pipeline[-1], "components_")
    theirs = KNeighborsTransformer()
    assert_same_graph(graph, theirs.fit_transform(pipeline.fit_transform(X, Y)))
    assert_same_graph(model.transform(Q), theirs.transform(pipeline.transform(Q)))
    frozen = nw.KNeighborsTransformer(FrozenEstimator(pipeline)).fit_transform(Q)
    assert_same_graph(frozen, theirs.fit_transform(pipeline.transform(Q)))


def test_keywords_and_sparse_rows_go_to_the_learner():
    known = nw.Constraints.from_labels(Y, 60)
    graph = nw.KNeighborsTransformer(nw.CodingSimilarity()).fit_transform(
        csr_array(X), constraints=known
    )
    wanted = nw.Index(X, nw.CodingSimilarity().fit(X, constraints=known)).kneighbors_graph(k=5)
    assert_same_graph(csr_array(graph), wanted)


@pytest.mark.parametrize("learner", [None, nw.RCA()])
def test_a_frame_must_keep_its_columns(learner):
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = nw.KNeighborsTransformer(learner).fit(frame, Y)
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DBSCAN, {"eps": 1.2}),
        (Isomap, {"n_neighbors": 30, "eigen_solver": "dense"}),
        pytest.param(
            TSNE, {"perplexity": 5, "init": "random", "random_state": 0}, marks=pytest.mark.slow
        ),
    ],
)
def test_it_feeds_estimators_that_take_a_graph(kind, options):
    results = []
    for first in nw.KNeighborsTransformer(n_neighbors=40), KNeighborsTransformer(n_neighbors=40):
        pipeline = make_pipeline(first, kind(metric="precomputed", **options))
        with threadpool_limits(1):  # TSNE's threads spin on a busy machine
            results.append(pipeline.fit_predict(X) if kind is DBSCAN else pipeline.fit_transform(X))
    assert_close(*results, 1e-6)


def test_bad_requests():
    for options, message in [
        ({"n_neighbors": 80}, "from 1 to 79 .*mode='distance' takes one more"),
        ({"n_neighbors": 81, "mode": "connectivity"}, "from 1 to 80"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"mode": "weights"}, "mode must be one of"),
        ({"learner": "manhattan"}, "'cosine' and 'euclidean'"),
        ({"learner": nw.NCA()}, "y"),
    ]:
        with pytest.raises(ValueError, match=message):
            (model := nw.KNeighborsTransformer(**options)).fit_transform(X)
        with pytest.raises(NotFittedError):
            model.transform(X)
    with pytest.raises(TypeError, match="must be a nearwise learner"):
        nw.KNeighborsTransformer(StandardScaler()).fit(X)
    with pytest.raises(TypeError, match="no learner to pass that to"):
        nw.KNeighborsTransformer().fit(X, constraints=None)
