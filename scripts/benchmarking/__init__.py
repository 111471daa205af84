"""The parts of scripts/benchmark.py. docs/dev/figures.md describes the method."""
