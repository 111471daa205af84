"""Load, check and evaluate an exported model."""
