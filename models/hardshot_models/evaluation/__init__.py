"""Testing models on seeded episodes: one alone, or two in a paired comparison."""
