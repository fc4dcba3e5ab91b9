"""Hardshot's workers: the jobs, and the two ways of being woken for them."""
