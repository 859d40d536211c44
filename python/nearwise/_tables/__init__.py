"""Mixed tables: a class for each kind of column, the encoder, and the table estimators."""
