"""The run: `launch.py` starts it, and `loop.py` drives a trainer for each behavior."""
