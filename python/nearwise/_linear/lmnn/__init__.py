"""Large-margin nearest neighbours. `learner.py` has the class and its fit."""
