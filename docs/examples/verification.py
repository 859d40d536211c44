"""
Learn from pairs, and verify
============================

Do two images show the same digit? `PairClassifier` learns a similarity from labelled pairs, and a
threshold that accepts about 1% of the pairs that differ.
"""

# %%
# Three sets of pairs
# -------------------
# One set is for learning, one for the threshold and one for the test. They share no image.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import nearwise as nw


def labelled_pairs(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = nw.Constraints.from_labels(y, 3000)
    return X[np.vstack([known.similar, known.dissimilar])], np.repeat([True, False], 3000)


X, y = load_digits(return_X_y=True)
training, calibration, (pairs, same) = (labelled_pairs(X[i::3], y[i::3]) for i in range(3))

# %%
# Fit, and test
# -------------
# Euclidean distance gets its threshold in the same way. The dashed lines mark the thresholds.

learners = {"Euclidean": "euclidean", "coding similarity": nw.CodingSimilarity(9)}

_, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for (name, learner), ax in zip(learners.items(), axes, strict=True):
    verifier = nw.PairClassifier(learner, false_accept_rate=0.01)
    verifier.fit(*training).calibrate(*calibration)
    accepted, scores = verifier.predict(pairs), verifier.decision_function(pairs)
    print(f"{name} accepts {accepted[same].mean():.1%} of the matches", end=" ")
    print(f"and {accepted[~same].mean():.1%} of the others.")
    print(f"  Its equal error rate is {nw.evaluation.equal_error_rate(same, scores):.1%}.")

    bins = np.histogram_bin_edges(scores, 60)
    ax.hist(scores[same], bins, alpha=0.6, label="same digit")
    ax.hist(scores[~same], bins, alpha=0.6, label="different digits")
    ax.axvline(0, color="black", linestyle="--")
    ax.set(title=name, xlabel="similarity, less the threshold")
axes[0].set_ylabel("pairs")
axes[0].legend(loc="upper left")
plt.show()
