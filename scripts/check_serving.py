"""Checks exported SavedModels under the TensorFlow release that TensorFlow Serving is built on.

    python scripts/check_serving.py results/ppo/3DBall/saved_model [MORE...]

It makes a virtual environment that has neither kerasrl nor your TensorFlow, loads each model there
through the session loader, and replays its warm-up requests and its example REST request.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

REQUIREMENTS = ["tensorflow=={release}.*", "tensorflow-serving-api=={release}.*"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, help="a base path, or one version's folder")
    parser.add_argument("--release", default="2.21", help="of TensorFlow Serving (default: 2.21)")
    parser.add_argument("--venv", type=Path, help="keep the environment here, and use it again")
    parser.add_argument("--here", action="store_true", help="use this Python as it is")
    args = parser.parse_args()
    versions = [newest_version(path) for path in args.models]
    if args.here:
        for version in versions:
            check(version)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        python = make_environment(args.venv or Path(scratch, "venv"), args.release)
        quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2"}
        return subprocess.call([python, "-I", __file__, "--here", *map(str, versions)], env=quiet)


def newest_version(path: Path) -> Path:
    numbered = [child for child in path.glob("*") if child.name.isdecimal()]
    version = max(numbered, key=lambda child: int(child.name), default=path)
    if not (version / "saved_model.pb").is_file():
        sys.exit(f"{path} holds no SavedModel. Name <run>/<Behavior>/saved_model.")
    return version


def make_environment(folder: Path, release: str) -> str:
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    if uv := shutil.which("uv"):
        create = [uv, "venv", "--quiet", "--python", sys.executable, str(folder)]
        install = [uv, "pip", "install", "--quiet", "--python", python]
    else:
        create = [sys.executable, "-m", "venv", str(folder)]
        install = [python, "-m", "pip", "install", "--quiet"]
    requirements = [requirement.format(release=release) for requirement in REQUIREMENTS]
    commands = [] if Path(python).exists() else [create]
    for command in (*commands, install + requirements):
        if subprocess.call(command):
            sys.exit(f"Could not install {' and '.join(requirements)} in {folder}.")
    return python


def check(version: Path) -> None:
    import numpy as np
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    tf.get_logger().setLevel("ERROR")
    warmup = str(version / "assets.extra" / "tf_serving_warmup_requests")
    logs = [PredictionLog.FromString(record.numpy()) for record in tf.data.TFRecordDataset(warmup)]
    example = json.loads((version / "example_request.json").read_text(encoding="utf-8"))
    print(f"{version}, under TensorFlow {tf.__version__}")

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(version)).signature_def

        def predict(label: str, name: str, inputs: Mapping[str, Any]) -> None:
            require(name in signatures, f"there is no signature {name!r}")
            signature = signatures[name]
            require(set(inputs) == set(signature.inputs), f"{label} has inputs {sorted(inputs)}")
            outputs = session.run(
                {key: tensor.name for key, tensor in signature.outputs.items()},
                {signature.inputs[key].name: values for key, values in inputs.items()},
            )
            (rows,) = {len(values) for values in inputs.values()}
            for key, values in outputs.items():
                require(len(values) == rows, f"{key} has no batch axis")
                require(np.isfinite(values).all(), f"{key} is not finite")
            shapes = {key: values.shape for key, values in sorted(outputs.items())}
            print(f"  {label}, {name}: {shapes}")

        require(bool(logs), "the warm-up file is empty")
        for log in logs:
            request = log.predict_log.request
            name = request.model_spec.signature_name
            inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
            predict("warm-up", name, inputs)
            # A session converts what it is fed, but a server does not.
            for key, tensor in request.inputs.items():
                require(tensor.dtype == signatures[name].inputs[key].dtype, f"{key} has a bad type")

        # A server stacks the instances of a request, and those of requests that it batches.
        for instances in (example["instances"], example["instances"] * 3):
            columns = {key: [instance[key] for instance in instances] for key in instances[0]}
            predict("REST example", example["signature_name"], columns)


def require(condition: Any, complaint: str) -> None:
    if not condition:
        sys.exit(f"Failed: {complaint}.")


if __name__ == "__main__":
    sys.exit(main())
