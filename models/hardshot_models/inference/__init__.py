"""Serving a model version: from a user's images to predictions, hardness and findings."""
