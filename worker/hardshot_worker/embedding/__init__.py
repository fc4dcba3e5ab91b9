"""From stored images to embeddings: decoding, batching and the cache."""
