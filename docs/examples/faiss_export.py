"""Serve a learned similarity from FAISS. Queries and items each have their own embedding."""

import faiss
import numpy as np
from sklearn.datasets import load_digits

import nearwise as nw

X, y = load_digits(return_X_y=True)
items, queries = X[100:].astype(np.float32), X[:100].astype(np.float32)
coding = nw.CodingSimilarity(9).fit(items, y[100:])

index = faiss.IndexFlatL2(9)
index.add(coding.embed(items, side="item"))
_, rows = index.search(coding.embed(queries, side="query"), 5)

_, exact = nw.Index(items, metric=coding).search(queries, k=5)
print(f"FAISS agrees with nearwise.Index on {(rows == exact).mean():.0%} of the neighbours")
assert (rows == exact).mean() > 0.99
