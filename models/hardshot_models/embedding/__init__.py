"""From pixels to embeddings: an encoder on its runtime, and the cache of what it made."""
