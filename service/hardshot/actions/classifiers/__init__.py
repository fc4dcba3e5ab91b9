"""Classifiers: lasting support sets that answer one image at a time, and learn from labels."""
