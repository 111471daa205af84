"""Workers, and the pools that run them. Nothing here imports TensorFlow."""
