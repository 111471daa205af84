"""Unity's .demo files."""
