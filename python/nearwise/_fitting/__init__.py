"""What fits are made of: the data's coordinates, objectives, moments and the optimiser."""
