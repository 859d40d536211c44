"""Each family of kernels, on enough rows to use several threads. `make test-races` runs this."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse as sp

import nearwise as nw
from nearwise import _core

assert not _core.has_openmp()
random = np.random.default_rng(0)
y = np.arange(5000) % 5
X = (random.normal(size=(5, 96))[y] + 2 * random.normal(size=(5000, 96))) / np.arange(1, 97) ** 0.5
X = X.astype(np.float32)
brief = {"n_jobs": 3, "callback": lambda step: step.iteration >= 3}

for learner, n_rows, width in [
    (nw.NCA(8, **brief), 5000, 16),
    (nw.LMNN(8, **brief), 5000, 16),
    (nw.MLKR(2, **brief), 1000, 16),
    (nw.NCA(alpha=0, **brief), 800, 96),
    (nw.LMNN(**brief), 800, 96),
    (nw.ITML(**brief), 800, 96),
    (nw.SDML(**brief), 800, 96),
    (nw.LFDA(n_jobs=3), 2000, 96),
    (nw.CodingSimilarity(n_jobs=3), 5000, 96),
    (nw.EmbeddingAdapter(**brief), 1000, 96),
    (nw.NonlinearNCA(n_maps=3, max_iter=1, n_jobs=3), 600, 16),
    (nw.EnergyClassifier(nw.LMNN(**brief)), 1500, 16),
]:
    learner.fit(X[:n_rows, :width], y[:n_rows])
    getattr(learner, "predict", getattr(learner, "transform", None))(X[:1000, :width])
    print(type(learner).__name__, flush=True)

index = nw.Index(np.tile(X, (8, 1)) + random.normal(size=(40_000, 96)) / 9, "cosine", n_jobs=3)
with ThreadPoolExecutor(3) as callers:
    list(callers.map(index.search, [X[:300], *X[:20]]))
small = nw.Index(X, "cosine", n_jobs=3)
small.search(None, 5)
small.search(X[:200], mask=y == 0)
small.search_above(None, 0.8)
nw.linkage(X[:2000], n_jobs=3)
nw.cluster(X, threshold=0.7, metric="cosine", n_jobs=3)
words = sp.csr_array(X[:2000] * (X[:2000] > 0.3))
nw.Matcher(n_jobs=3).fit(words, words, np.c_[:2000, :2000])
print("searches and clustering")
