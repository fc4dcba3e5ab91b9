"""Images as tensors, and the episodes drawn from them."""
