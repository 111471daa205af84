"""Tells whether a connection plays the same game as the one before. Start with `watch.py`."""
