"""The parts of `scripts/check_windows.py`."""
