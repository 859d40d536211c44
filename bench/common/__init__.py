"""The data sets, the report tables and the harness, for the timing suites and the studies."""
