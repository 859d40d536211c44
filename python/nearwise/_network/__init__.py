"""`NonlinearNCA`. `nonlinear_nca.py` is the class, and `fit.py` the algorithm."""
