"""Show a model's inputs, outputs and metadata, and whether Unity would accept it."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from kerasrl.files import user_path

if TYPE_CHECKING:
    from kerasrl.inference.contract import Port


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="an .onnx file, a SavedModel's version or base path, or a run's or behavior's folder",
    )
    parser.add_argument("--behavior", metavar="NAME", help="which one, in a run that has several")


def run(args: argparse.Namespace) -> int:
    """Exits with 1 for an ONNX file that Unity would not accept."""
    from kerasrl.inference.models import find_model

    path = find_model(user_path(args.model), args.behavior)
    return _show_saved_model(path) if path.is_dir() else _show_onnx(path)


def _show_onnx(path: Path) -> int:
    from kerasrl.inference import onnx_file
    from kerasrl.inference.onnx_model import recorded_metadata
    from kerasrl.inference.unity_check import check_for_unity

    model = onnx_file.read_onnx(path)
    recorded = recorded_metadata(model, path)
    producer = f"{model.producer_name} {model.producer_version}".strip() or "an unknown program"
    print(f"{path}\nONNX, opset {onnx_file.opset(model)}, IR {model.ir_version}, by {producer}")
    constants = {
        port.name: value.tolist()
        for port in onnx_file.output_ports(model)
        if (value := onnx_file.stored_constant(model, port.name)) is not None
    }
    _show("Inputs", *_port_lines(onnx_file.input_ports(model), {}))
    _show("Outputs", *_port_lines(onnx_file.output_ports(model), constants))
    used = sorted({node.op_type for node in onnx_file.all_nodes(model.graph.node)})
    _show("Operators", ", ".join(used))
    _show("Metadata", *(_metadata_lines(recorded[0]) if recorded else ["none from kerasrl"]))
    problems, cautions = check_for_unity(model)
    if problems:
        _show("Unity would not accept this file.", *problems)
        return 1
    _show("Unity would accept this file, for an agent with these sensors and actions.", *cautions)
    return 0


def _show_saved_model(path: Path) -> int:
    from kerasrl.inference import serving
    from kerasrl.inference.models import load_saved_model

    model = load_saved_model(path)
    inputs, outputs = model.ports()
    print(f"{path}\nSavedModel, signatures {serving.DEFAULT_SIGNATURE}, {serving.SAMPLE_SIGNATURE}")
    _show("Inputs", *_port_lines(inputs, {}))
    _show("Outputs", *_port_lines(outputs, {}))
    _show("Metadata", *_metadata_lines(model.metadata))
    _show("Unity does not load a SavedModel. Give it the run's .onnx file.")
    return 0


def _show(heading: str, *lines: str) -> None:
    print("\n" + "\n  ".join([heading, *lines]))


def _port_lines(ports: Sequence["Port"], constants: Mapping[str, Any]) -> Iterator[str]:
    width = max((len(port.name) for port in ports), default=0)
    for name, dtype, shape in ports:
        value = f" = {constants[name]}" if name in constants else ""
        yield f"{name:{width}}  {dtype:7}  [{', '.join(map(str, shape))}]{value}"


def _metadata_lines(metadata: Mapping[str, Any]) -> list[str]:
    text = yaml.safe_dump(
        dict(metadata), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    return text.splitlines()
