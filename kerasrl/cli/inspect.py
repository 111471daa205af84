"""Show a model's inputs, outputs and metadata, and which Unity packages it is right for."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from kerasrl.cli.flags import add_unity_package
from kerasrl.data.specs import BehaviorSpec, ExportTarget
from kerasrl.system.console import print_line
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    import onnx

    from kerasrl.export.contract import Port


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="an .onnx file, a SavedModel's version or base path, or a run's or behavior's folder",
    )
    parser.add_argument("--behavior", metavar="NAME", help="which one, in a run that has several")
    add_unity_package(parser, "exit with 1 unless the file is right for it")


def run(args: argparse.Namespace) -> int:
    """Describes the model. Returns 1 if Unity would refuse an ONNX file, or play it wrongly."""
    from kerasrl.export.runtimes import find_model

    path = find_model(user_path(args.model), args.behavior)
    return _show_saved_model(path) if path.is_dir() else _show_onnx(path, args.unity_package)


def _show_onnx(path: Path, package: ExportTarget | None) -> int:
    from kerasrl.export import onnx_file
    from kerasrl.export.contract import grid_caution
    from kerasrl.export.runtimes import recorded_metadata

    model = onnx_file.read_onnx(path)
    recorded = recorded_metadata(model, path)
    producer = f"{model.producer_name} {model.producer_version}".strip() or "an unknown program"
    kind = f"ONNX, opset {onnx_file.opset(model)}, IR {model.ir_version}, by {producer}"
    print_line(f"{path}\n{_one_line(kind)}", sys.stdout)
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
    exit_code = _show_verdict(model, recorded[1] if recorded else None, package)
    if caution := recorded and grid_caution(recorded[0]):
        _show("It is an old model.", caution)
    return exit_code


def _show_verdict(
    model: "onnx.ModelProto", recorded: BehaviorSpec | None, package: ExportTarget | None
) -> int:
    """Prints which packages play the file. Returns 1 if `package`, or its own, does not."""
    from kerasrl.export.unity_check import PACKAGE_NAMES, check_for_unity, package_faults

    problems, cautions = check_for_unity(model)
    if problems:
        _show("Unity would not accept this file.", *problems)
        return 1
    faults = package_faults(model, recorded)
    right = [PACKAGE_NAMES[target] for target, found in faults.items() if not found]
    if right:
        which = ", and ".join(right) + ("" if len(right) == len(faults) else " only")
        _show(
            "Unity would accept this file, for an agent with these sensors and actions.",
            f"It is right for ML-Agents {which}.",
            *cautions,
        )
    for target, found in faults.items():
        if found:
            _show(f"It is WRONG for ML-Agents {PACKAGE_NAMES[target]}.", *found)
    if recorded and any(faults.values()):
        _show("To make a file for your package: kerasrl export RUN --unity-package VERSION")
    package = package or (recorded.target if recorded else None)
    return 1 if not right or (package and faults.get(package)) else 0


def _show_saved_model(path: Path) -> int:
    from kerasrl.system.backend import import_tensorflow

    import_tensorflow()
    from kerasrl.export.saved_model import SavedModelFiles

    model = SavedModelFiles(path)
    names = ", ".join(sorted(x for x in model.signatures if not x.startswith("__")))
    print_line(f"{path}\nSavedModel, signatures {_one_line(names)}", sys.stdout)
    _show("Inputs", *_port_lines(model.inputs, {}))
    _show("Outputs", *_port_lines(model.outputs, {}))
    _show("Metadata", *_metadata_lines(model.metadata))
    _show("Unity does not load a SavedModel. Give it the run's .onnx file.")
    if foreign := model.foreign_operations:
        _show("It holds operations that kerasrl does not export, and will not run:", *foreign)
    return 1 if foreign else 0


def _show(heading: str, *lines: str) -> None:
    print_line("\n" + "\n  ".join([heading, *map(_one_line, lines)]), sys.stdout)


def _one_line(text: str) -> str:
    """Escapes line breaks, so that a name in the file cannot pass for a line of ours."""
    return text.replace("\n", r"\n")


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
