"""Hardshot's service. Only `hardshot.client` is public."""
