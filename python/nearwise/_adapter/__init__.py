"""`EmbeddingAdapter`. `adapter.py` is the class, and `fit.py` the algorithm."""
