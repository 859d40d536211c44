"""Show what three learned metrics do to 3-NN error, and explain a prediction from a table."""

import time

import numpy as np
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.model_selection import StratifiedKFold, cross_val_score

import nearwise as nw

nw.show_config()
folds = StratifiedKFold(10, shuffle=True, random_state=0)

for name, load in {"digits": load_digits, "wine": load_wine}.items():
    X, y = load(return_X_y=True)
    print(f"\n{name}: {X.shape[0]} rows, {X.shape[1]} features, {len(np.unique(y))} classes")
    print(f"  {'metric':<10} {'3-NN error':>10} {'time to fit':>12}")
    for learner in (None, nw.NCA(), nw.LMNN(), nw.RCA()):
        error = 1 - cross_val_score(nw.KNNClassifier(learner), X, y, cv=folds).mean()
        if learner is None:
            print(f"  {'Euclidean':<10} {error:>10.1%}")
            continue
        start = time.perf_counter()
        learner.fit(X, y)
        milliseconds = 1000 * (time.perf_counter() - start)
        print(f"  {type(learner).__name__:<10} {error:>10.1%} {milliseconds:>9.0f} ms")

# Any frame would do. An array of objects needs no further library.
patients = load_diabetes(scaled=False)
table, y = patients.data.astype(object), patients.target
table[:, 1] = np.where(table[:, 1] == 1, "sex 1", "sex 2")
table[::9, 3] = None
model = nw.TableRegressor().fit(table[100:], y[100:])
score = model.score(table[:100], y[:100])
print(f"\ndiabetes, with a column of text and missing cells: R² {score:.2f}")
shares = model.feature_importances_
for at in np.argsort(-shares)[:3]:
    print(f"  {patients.feature_names[at]:<10} {shares[at]:>10.0%} of the importance")
print(f"  {table[1, :4]} is predicted as {model.predict(table[1:2])[0]:.0f}, most of all by")
for row, weight, target in model.explain(table[1:2])[["row", "weight", "target"]][:3]:
    print(f"  {table[100 + row, :4]}, which has {target:.0f} and weighs {weight:.1%}")
