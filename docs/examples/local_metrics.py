"""Classes with several modes: in each of four places, another feature tells them apart."""

import numpy as np

import nearwise as nw

random = np.random.default_rng(0)
X, place = random.uniform(0, 1, (3000, 6)), random.integers(4, size=3000)
y = (4 * X[np.arange(3000), place]).astype(int) % 2
X += 3 * np.eye(4, 6)[place]

models = {
    "Euclidean": nw.KNNClassifier(),
    "one metric": nw.KNNClassifier(nw.LMNN()),
    "a metric for each mode": nw.LocalLMNN(regions_per_class=4),
}
errors = {name: 1 - m.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for name, m in models.items()}
for name, error in errors.items():
    print(f"{name}: {error:.1%} error")
assert errors["a metric for each mode"] < errors["one metric"]
