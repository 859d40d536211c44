"""What is built from learners and search: the classifiers, and `AutoMetric`."""
