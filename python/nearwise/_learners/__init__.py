"""The transformers: parameters, validation, and one call into `_training`."""
