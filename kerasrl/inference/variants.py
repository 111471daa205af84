"""Other forms of an exported ONNX file: one for each Unity package, and one without noise."""

import json
from pathlib import Path

import onnx

from kerasrl.checkpoints.folder import DETERMINISTIC, PACKAGE_2, PACKAGE_3
from kerasrl.files import remove
from kerasrl.held_models import newest_model, write_model
from kerasrl.inference import contract, entities, onnx_file
from kerasrl.inference.metadata import ONNX_METADATA_KEY
from kerasrl.inference.onnx_model import recorded_metadata
from kerasrl.inference.packages import PACKAGE_NAMES
from kerasrl.spaces.specs import ExportTarget

_PACKAGE_SUFFIXES = {ExportTarget.UNITY_2: PACKAGE_2, ExportTarget.UNITY_3: PACKAGE_3}


def package_files(path: Path) -> dict[str, Path]:
    """Returns the files that `write_package_files` made of a model, by their package's name."""
    paths = _package_paths(path).items()
    return {PACKAGE_NAMES[target]: newest_model(file) for target, file in paths if file.is_file()}


def write_package_files(path: Path) -> None:
    """Writes a model once for each Unity package, if its own is unknown and they differ.

    Otherwise it removes the files of an earlier model.
    """
    original = onnx_file.read_onnx(newest_model(path))
    recorded = recorded_metadata(original, path)
    is_unknown = recorded and recorded[1].target is ExportTarget.UNITY
    inputs = entities.entity_inputs(recorded[1]) if recorded and is_unknown else {}
    for target, file in _package_paths(path).items():
        if inputs:
            write_model(file, _for_package(original, target, inputs).SerializeToString())
        elif file.is_file() and not file.with_suffix("").is_dir():  # or it is a behavior's own
            remove(file)


def write_deterministic(model: onnx.ModelProto, original: Path) -> Path:
    """Makes the model's sampled outputs the likeliest actions, and writes it beside `original`.

    Package 2.0 has no Deterministic Inference setting, and always plays the sampled outputs.
    """
    graph = model.graph
    sampled = (contract.CONTINUOUS, contract.DISCRETE)
    for name in [output.name for output in graph.output if output.name in sampled]:
        onnx_file.replace_all(graph.node, [node for node in graph.node if name not in node.output])
        source = contract.DETERMINISTIC + name
        graph.node.append(onnx.helper.make_node("Identity", [source], [name], name=name))
    onnx_file.drop_unused(graph)
    path = original.with_stem(original.stem + DETERMINISTIC)
    write_model(path, model.SerializeToString())
    return path


def _package_paths(path: Path) -> dict[ExportTarget, Path]:
    return {target: path.with_stem(path.stem + end) for target, end in _PACKAGE_SUFFIXES.items()}


def _for_package(
    original: onnx.ModelProto, target: ExportTarget, entity_inputs: dict[str, tuple[int, ...]]
) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if target is ExportTarget.UNITY_2:
        for name, shape in entity_inputs.items():
            entities.add_unscrambling(model.graph, name, shape)
    entry = next(entry for entry in model.metadata_props if entry.key == ONNX_METADATA_KEY)
    record = json.loads(entry.value)
    record["spec"]["target"] = target.value
    entry.value = json.dumps(record, indent=2)
    return model
