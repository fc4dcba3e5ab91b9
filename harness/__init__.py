"""What the tests and the benchmarks share: images, Hardshot's processes, and real servers."""
