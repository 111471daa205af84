"""Writes a Keras policy as ONNX and as a SavedModel, and loads and checks such models."""
