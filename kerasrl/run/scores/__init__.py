"""How good each policy is, and which is the best."""
