"""What predicts from neighbours: the vote, the KNN and pair estimators, and `AutoMetric`."""
