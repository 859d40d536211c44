"""From pairs to clusters: a few judgements of wines, then average linkage on them all."""

from sklearn.datasets import load_wine

import nearwise as nw
from nearwise.evaluation import pairwise_f_score

X, y = load_wine(return_X_y=True)
known = nw.Constraints.from_teachers(y)
print(known)

metrics = {
    "Euclidean": None,
    "RCA": nw.RCA(3).fit(X, constraints=known),
    "coding similarity": nw.CodingSimilarity().fit(X, constraints=known),
}
scores = {name: pairwise_f_score(y, nw.cluster(X, 3, metric=m)) for name, m in metrics.items()}
for name, score in scores.items():
    print(f"{name}: pairwise F {score:.2f}")
assert scores["coding similarity"] > scores["Euclidean"]
