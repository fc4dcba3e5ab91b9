"""What a release promised, checked through the public surface alone."""
