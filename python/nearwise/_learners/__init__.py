"""The estimators that learn a metric."""
