"""What the classifiers and `Index` leave to a pipeline or a frozen learner."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import get_tags

import nearwise as nw
from helpers import blobs

X, Y = blobs(60, 3)
both = pytest.mark.parametrize("Classifier", [nw.KNNClassifier, nw.EnergyClassifier])


def test_a_pipeline_picks_its_columns_by_name():
    frame = pd.DataFrame(X, columns=list("uvw"))
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["w", "u"])), nw.RCA())
    index = nw.Index(frame, pipeline.fit(frame, Y))
    np.testing.assert_array_equal(index.search(frame[["w", "u"]]), index.search(frame))


@both
def test_tags_follow_the_first_step(Classifier):
    def takes(*steps):
        tags = get_tags(Classifier(make_pipeline(*steps, nw.LMNN()))).input_tags
        return tags.allow_nan, tags.sparse

    assert takes() == takes("passthrough") == (False, True)
    assert takes(SimpleImputer()) == (True, get_tags(SimpleImputer()).input_tags.sparse)
    assert takes(make_column_transformer((SimpleImputer(), [0])))[0]
    assert takes(PCA(svd_solver="full")) == (False, False)


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_frozen_learner_is_used_as_it_is(is_whole):
    fitted = make_pipeline(StandardScaler(), nw.RCA()).fit(X[:30], Y[:30])
    frozen = FrozenEstimator(fitted) if is_whole else make_pipeline(*map(FrozenEstimator, fitted))
    np.testing.assert_array_equal(nw.Index(X, frozen).search(), nw.Index(X, fitted).search())
    found = nw.KNNClassifier(frozen, n_neighbors=1).fit(X[30:], Y[30:]).predict(X)
    np.testing.assert_array_equal(found, Y[30:][nw.Index(X[30:], fitted).search(X, 1)[1][:, 0]])
    with pytest.raises(ValueError, match="60 rows but y has 59"):
        nw.KNNClassifier(frozen).fit(X, Y[1:])


def test_an_index_under_a_frozen_learner_can_be_saved():
    nw.save(index := nw.Index(X, FrozenEstimator(nw.RCA().fit(X, Y))), file := io.BytesIO())
    np.testing.assert_array_equal(nw.load(io.BytesIO(file.getvalue())).search(X), index.search(X))


def test_the_energy_rule_finds_its_own_targets_for_a_frozen_lmnn():
    plain, lmnn = nw.EnergyClassifier().fit(X, Y), nw.LMNN().fit(X, Y)
    frozen = nw.EnergyClassifier(FrozenEstimator(lmnn)).fit(X[::-1], Y[::-1])
    lmnn.fit(X[:30], Y[:30])
    np.testing.assert_allclose(frozen.decision_function(X), plain.decision_function(X), rtol=1e-4)


@both
def test_metadata_reaches_the_learner(Classifier):
    targets = nw.kernels.target_neighbors(X, Y, 5)[:, 3:]
    direct = Classifier(nw.LMNN()).fit(X, Y, targets=targets).learner_
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), nw.LMNN().set_fit_request(targets="given"))
        routed = Classifier(pipeline).fit(X, Y, given=targets).learner_[-1]
        with pytest.raises(UnsetMetadataPassedError):
            Classifier(nw.LMNN()).fit(X, Y, targets=targets)
    np.testing.assert_array_equal([direct.targets_, routed.targets_], [targets, targets])


@pytest.mark.parametrize("routes", [False, True])
def test_metadata_with_no_learner_is_refused(routes):
    with config_context(enable_metadata_routing=routes):
        nw.EnergyClassifier().fit(X, Y)
        with pytest.raises(TypeError, match="targets"):
            nw.KNNClassifier().fit(X, Y, targets=Y)


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(("asked", "gets"), [(True, 1), (None, 1), (False, 0), ("other", 0)])
def test_the_weights_follow_the_learners_request(is_piped, asked, gets):
    weights = np.random.default_rng(0).random(60) ** 4
    with config_context(enable_metadata_routing=True):
        learner = nw.NonlinearNCA(max_iter=1, n_maps=1, n_hidden=8)
        learner.set_fit_request(sample_weight=asked)
        wrapped = make_pipeline(FunctionTransformer(), learner) if is_piped else learner
        model = nw.KNNClassifier(wrapped).fit(X, Y, sample_weight=weights)
    wanted = learner.fit(X, Y, sample_weight=weights if gets else None)
    np.testing.assert_array_equal(model.learner_.transform(X), wanted.transform(X))


def test_rows_in_no_chunklet_are_not_one_class_to_a_learner_from_pairs():
    rows, y = blobs(200, 3)
    ids = nw.Constraints.from_labels(y, 30, n_dissimilar=0).chunklets()
    inside = nw.KNNClassifier(nw.RCA()).fit(rows, ids).learner_
    np.testing.assert_allclose(inside.components_, nw.RCA().fit(rows, ids).components_)
    # Among a few labels, or where it is not the commonest, -1 is a class like the others.
    for classes in np.arange(200) % 3, np.arange(1, 201) % 6:
        inside = nw.KNNClassifier(nw.RCA(shrinkage=0.1)).fit(rows, classes - 1).learner_
        wanted = nw.RCA(shrinkage=0.1).fit(rows, classes)
        np.testing.assert_allclose(inside.components_, wanted.components_)
