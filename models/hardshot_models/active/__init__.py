"""Labelling less: which images to label next, how many, and which predictions need no review."""
