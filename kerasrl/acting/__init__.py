"""Workers, and the pools that run them. Nothing here imports TensorFlow."""

import os

# Unless it finds this when it is first imported, onnxruntime reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
