"""Tells which Unity packages play an ONNX file, and writes the variants that some need."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from kerasrl.data.specs import BehaviorSpec, ExportTarget
from kerasrl.export import contract, onnx_file
from kerasrl.export.contract import ONNX_METADATA_KEY, Port
from kerasrl.export.runtimes import recorded_metadata
from kerasrl.store.folder import DETERMINISTIC, PACKAGE_2, PACKAGE_3
from kerasrl.system.files import newest_model, remove, write_model

_SENTIS_OPSETS = range(7, 16)
_BARRACUDA_OPSET = 9
_KNOWN_INPUT = re.compile(r"obs_(0|[1-9]\d*)|action_masks|recurrent_in|epsilon")
_ACTION_KINDS = (
    (contract.CONTINUOUS, contract.CONTINUOUS_SHAPE, ("float32",)),
    (contract.DISCRETE, contract.DISCRETE_SHAPE, ("int32", "int64")),
)

PACKAGE_NAMES = {ExportTarget.UNITY_2: "package 2.x", ExportTarget.UNITY_3: "package 3 and later"}
TO_CHANNELS_LAST = (0, 2, 3, 1)

_PACKAGE_SUFFIXES = {ExportTarget.UNITY_2: PACKAGE_2, ExportTarget.UNITY_3: PACKAGE_3}


class UnityVerdict(NamedTuple):
    """What Unity makes of a file: `problems` stop it, and `cautions` hold for some versions."""

    problems: list[str]
    cautions: list[str]


def check_for_unity(model: onnx.ModelProto) -> UnityVerdict:
    inputs = {port.name: port for port in onnx_file.input_ports(model)}
    outputs = {port.name: port for port in onnx_file.output_ports(model)}
    problems = [
        *_engine_problems(model),
        *_input_problems(inputs),
        *_constant_problems(model, inputs, outputs),
        *_action_problems(model, inputs, outputs),
    ]
    problems = problems or list(_blank_run_problems(model, inputs))
    return UnityVerdict(problems, list(_cautions(model, outputs)))


def package_faults(
    model: onnx.ModelProto, recorded: BehaviorSpec | None
) -> dict[ExportTarget, list[str]]:
    """Returns what goes wrong under each package, in a file that `check_for_unity` accepts.

    Args:
        recorded: The spec in the file's metadata, if kerasrl wrote it.
    """
    barracuda: list[str] = []
    sentis: list[str] = []
    if missing := onnx_file.missing_operators(model, onnx_file.EVERY_ENGINE):
        barracuda.append(f"Barracuda lacks {', '.join(missing)}.")
    if TO_CHANNELS_LAST in map(onnx_file.permutation, model.graph.node):
        barracuda.append(
            "Barracuda takes its Transpose (0, 2, 3, 1) for a change of layout. It warns on "
            "import, and with memory, a goal or entities the model plays wrongly or throws."
        )
    for name, is_scrambled in onnx_file.scrambled_inputs(model, recorded).items():
        other = PACKAGE_NAMES[ExportTarget.UNITY_2 if is_scrambled else ExportTarget.UNITY_3]
        (sentis if is_scrambled else barracuda).append(
            f"The entities of {name} would arrive scrambled, without a warning: the input has "
            f"the form for {other}."
        )
    return {ExportTarget.UNITY_2: barracuda, ExportTarget.UNITY_3: sentis}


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
    inputs = onnx_file.entity_inputs(recorded[1]) if recorded and is_unknown else {}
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


def _engine_problems(model: onnx.ModelProto) -> Iterator[str]:
    if (opset := onnx_file.opset(model)) not in _SENTIS_OPSETS:
        yield f"Its opset is {opset}, and Unity imports 7 to 15."
    if missing := onnx_file.missing_operators(model, onnx_file.SENTIS):
        yield f"Unity lacks these operators: {', '.join(missing)}."


def _input_problems(inputs: Mapping[str, Port]) -> Iterator[str]:
    for name, dtype, shape in inputs.values():
        if not _KNOWN_INPUT.fullmatch(name):
            yield f"Unity has nothing to feed to the input {name}."
        elif dtype != "float32":
            yield f"The input {name} is {dtype}, and Unity feeds float32."
        elif not 2 <= len(shape) <= 4 or not isinstance(shape[0], str):
            yield f"The input {name} needs a batch axis of variable size, and 1 to 3 more axes."
        elif any(isinstance(size, str) for size in shape[1:]):
            yield f"The input {name} has an axis of variable size besides the batch."
        elif math.prod(map(int, shape[1:])) > contract.MAX_INPUT_VALUES:
            yield f"The input {name} has over {contract.MAX_INPUT_VALUES:,} values for one agent."
    sensors = sum(name.startswith("obs_") for name in inputs)
    for name in map(contract.observation_name, range(max(sensors, 1))):
        if name not in inputs:
            yield f"The input {name} is missing."


def _constant_problems(
    model: onnx.ModelProto, inputs: Mapping[str, Port], outputs: Mapping[str, Port]
) -> Iterator[str]:
    version = _constant(model, outputs, contract.VERSION_NUMBER)
    if version is None:
        yield _no_constant(contract.VERSION_NUMBER)
    elif version[0] != contract.UNITY_MODEL_VERSION:
        yield f"Its version_number is {version[0]}. ML-Agents 2 and later write 3."
    memory = _constant(model, outputs, contract.MEMORY_SIZE)
    if memory is None or memory[0] < 0:
        yield _no_constant(contract.MEMORY_SIZE)
    elif memory[0]:
        for name, ports in ((contract.RECURRENT_IN, inputs), (contract.RECURRENT_OUT, outputs)):
            if name not in ports or len(ports[name].shape) != 3:
                yield f"Its memory_size is {memory[0]}, so it needs {name} [batch, 1, {memory[0]}]."


def _action_problems(
    model: onnx.ModelProto, inputs: Mapping[str, Port], outputs: Mapping[str, Port]
) -> Iterator[str]:
    if not any(kind in name for kind, _, _ in _ACTION_KINDS for name in outputs):
        yield f"It has neither {contract.CONTINUOUS} nor {contract.DISCRETE} among its outputs."
    for kind, shape_name, dtypes in _ACTION_KINDS:
        # Unity, too, looks for its names inside those of the outputs.
        ports = [port for name, port in outputs.items() if kind in name]
        for name, dtype, _ in ports:
            if name.removeprefix(contract.DETERMINISTIC) != kind:
                yield f"Unity would mistake the output {name} for {kind}."
            elif dtype not in dtypes:
                yield f"The output {name} is {dtype}, and Unity reads {' or '.join(dtypes)}."
        sizes = _constant(model, outputs, shape_name)
        if ports and (sizes is None or min(sizes) < 1):
            yield _no_constant(shape_name)
        if ports and kind == contract.DISCRETE and contract.ACTION_MASKS not in inputs:
            yield f"It has discrete actions, so it needs the input {contract.ACTION_MASKS}."


def _blank_run_problems(model: onnx.ModelProto, inputs: Mapping[str, Port]) -> Iterator[str]:
    """Runs the model on one row of zeros, as Unity does when it loads one."""
    try:
        blank = {x.name: np.zeros([1, *map(int, x.shape[1:])], np.float32) for x in inputs.values()}
        results = onnx_file.open_session(model).run(None, blank)
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        yield f"It does not run on blank inputs: {error}"
        return
    if not all(np.isfinite(result).all() for result in results):
        yield "Blank inputs give outputs that are not finite."


def _cautions(model: onnx.ModelProto, outputs: Mapping[str, Port]) -> Iterator[str]:
    if (opset := onnx_file.opset(model)) > _BARRACUDA_OPSET:
        yield f"Its opset is {opset}. ML-Agents 2 (Barracuda) is known to import only 9."
    for kind, _, _ in _ACTION_KINDS:
        if kind in outputs and contract.DETERMINISTIC + kind not in outputs:
            yield f"Deterministic Inference has to be off: it lacks deterministic_{kind}."
        if kind not in outputs and contract.DETERMINISTIC + kind in outputs:
            yield f"Deterministic Inference has to be on: it lacks {kind}."
    nodes = onnx_file.all_nodes(model.graph.node)
    if any(attribute.name == "seed" for node in nodes for attribute in node.attribute):
        yield "A random operator has a seed, so its noise may repeat."


def _constant(model: onnx.ModelProto, outputs: Mapping[str, Port], name: str) -> list[int] | None:
    """Returns a constant that is both stored and an output, as old and new engines need."""
    value = onnx_file.stored_constant(model, name) if name in outputs else None
    if value is None or value.dtype != np.float32 or not value.size:
        return None
    return [int(number) for number in value.flat] if np.isfinite(value).all() else None


def _no_constant(name: str) -> str:
    return f"It needs a valid float32 constant among its outputs, named {name}."


def _package_paths(path: Path) -> dict[ExportTarget, Path]:
    return {target: path.with_stem(path.stem + end) for target, end in _PACKAGE_SUFFIXES.items()}


def _for_package(
    original: onnx.ModelProto, target: ExportTarget, entity_inputs: dict[str, tuple[int, ...]]
) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if target is ExportTarget.UNITY_2:
        for name, shape in entity_inputs.items():
            onnx_file.add_unscrambling(model.graph, name, shape)
    entry = next(entry for entry in model.metadata_props if entry.key == ONNX_METADATA_KEY)
    record = json.loads(entry.value)
    record["spec"]["target"] = target.value
    entry.value = json.dumps(record, indent=2)
    return model
