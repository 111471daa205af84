"""Gradient steps: the optimizer, schedules, and the compiled loops that run them."""
