"""Verification: are two images the same digit? Accept about 1% of the pairs that are not."""

import numpy as np
from sklearn.datasets import load_digits

import nearwise as nw
from nearwise.evaluation import equal_error_rate


def labelled_pairs(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = nw.Constraints.from_labels(y, 3000)
    return X[np.vstack([known.similar, known.dissimilar])], np.repeat([True, False], 3000)


X, y = load_digits(return_X_y=True)
training, calibration, (pairs, same) = (labelled_pairs(X[i::3], y[i::3]) for i in range(3))

verifier = nw.PairClassifier(nw.CodingSimilarity(9), false_accept_rate=0.01)
accepted = verifier.fit(*training).calibrate(*calibration).predict(pairs)
print(f"accepted: {accepted[same].mean():.1%} of matches, {accepted[~same].mean():.1%} of others")

learned = equal_error_rate(same, verifier.decision_function(pairs))
euclidean = equal_error_rate(same, -np.linalg.norm(pairs[:, 0] - pairs[:, 1], axis=1))
print(f"equal error rate: {learned:.1%}, against {euclidean:.1%} for Euclidean distance")
assert learned < euclidean
