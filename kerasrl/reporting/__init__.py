"""What a run tells its user: console, TensorBoard and status files."""
