"""What is known about rows: labels, groups and pairs, and samples and folds of them."""
