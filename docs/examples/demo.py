"""Learn three metrics on scikit-learn's digits and wine, and show what each does to 3-NN error."""

import time

import numpy as np
from sklearn.datasets import load_digits, load_wine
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
