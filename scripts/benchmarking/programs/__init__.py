"""What runs inside the measured processes, some of it in a peer's environment."""
