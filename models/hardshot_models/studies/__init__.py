"""The analyses of the two papers, on any model and data set."""
