"""Search and classification under a learned metric."""
