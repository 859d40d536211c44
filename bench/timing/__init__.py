"""The pytest-benchmark suites. As a package, it makes pytest put bench/ on the import path."""
