"""Show what a learned metric and a tuned vote do to kNN error, and explain a prediction.

It needs no optional package, and prints only ASCII, which every console can encode.
"""

import time

import numpy as np
from sklearn.datasets import load_diabetes, load_wine, make_classification
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw

folds = StratifiedKFold(5, shuffle=True, random_state=0)
models = {
    "Euclidean, 3 neighbours": nw.KNNClassifier(),
    "standardised, 3 neighbours": make_pipeline(StandardScaler(), nw.KNNClassifier()),
    "NCA, 3 neighbours": nw.KNNClassifier(nw.NCA()),
    "NCA, automatic vote": nw.KNNClassifier(nw.NCA(), n_neighbors="auto", weights="auto"),
}
sets = {
    "synthetic, with 14 features of noise": make_classification(
        500, 20, n_informative=4, n_classes=3, random_state=0
    ),
    "wine, whose features differ in units": load_wine(return_X_y=True),
}
for title, (X, y) in sets.items():
    print(f"{title}: {X.shape[0]} rows, {X.shape[1]} features")
    print(f"  {'metric and vote':<27} {'error':>6} {'time a fold':>12}")
    for name, model in models.items():
        start = time.perf_counter()
        error = 1 - cross_val_score(model, X, y, cv=folds, error_score="raise").mean()
        milliseconds = 1000 * (time.perf_counter() - start) / folds.n_splits
        print(f"  {name:<27} {error:>6.1%} {milliseconds:>9.0f} ms")
    print(f"  On all rows, the automatic vote takes {model.fit(X, y).n_neighbors_} neighbours.\n")

# Any frame would do. An array of objects needs no further library.
patients = load_diabetes(scaled=False)
table, y = patients.data.astype(object), patients.target
table[:, 1] = np.where(table[:, 1] == 1, "sex 1", "sex 2")
table[::9, 3] = None
model = nw.TableRegressor().fit(table[100:], y[100:])
score = model.score(table[:100], y[:100])
print(f"diabetes, with a column of text and missing cells: R^2 {score:.2f}")
shares = model.feature_importances_
for at in np.argsort(-shares)[:3]:
    print(f"  {patients.feature_names[at]:<4} {shares[at]:>4.0%} of the importance")
print(f"  {table[1, :4]} is predicted as {model.predict(table[1:2])[0]:.0f}, most of all by")
for row, weight, target in model.explain(table[1:2], top=3)[["row", "weight", "target"]]:
    print(f"  {table[100 + row, :4]}, which has {target:.0f} and weighs {weight:.1%}")

print()
nw.show_config()
