"""All that needs a real GPU."""
