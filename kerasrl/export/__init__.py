"""A Keras policy as a SavedModel, an ONNX file and the graph that workers run."""
