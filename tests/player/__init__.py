"""A stand-in for a built Unity game, for tests and benchmarks."""
