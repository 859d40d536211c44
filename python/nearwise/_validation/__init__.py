"""One layer of checks for every argument that users pass."""
