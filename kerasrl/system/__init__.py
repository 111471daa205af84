"""What any program needs of its machine: files, the console, signals, threads and TensorFlow."""
