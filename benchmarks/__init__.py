"""Measurements of speed, memory and quality. Run each with `python -m benchmarks.NAME`."""
