"""The embedding adapter's fit. `fit.py` is the algorithm, and the other files are its parts."""
