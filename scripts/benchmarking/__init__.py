"""The parts of scripts/benchmark.py. docs/performance.md describes the method."""
