"""What agents see and do, as NumPy tables."""
