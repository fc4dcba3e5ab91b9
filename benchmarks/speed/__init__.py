"""Speed, side by side with the peers. See `__main__`."""
