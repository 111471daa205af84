"""Models from anyone: none runs an operation that we do not export, and each error is one line."""

import json

import onnx
import pytest
from google.protobuf import text_format

from kerasrl.cli.main import main
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import UntrustedCodeError
from kerasrl.export import contract
from kerasrl.export.contract import ONNX_METADATA_KEY, Provenance, write_metadata
from kerasrl.export.runtimes import load_model
from kerasrl.system import plugins

METADATA = write_metadata(
    Provenance("A", 1, {}), BehaviorSpec((SensorSpec("seen", (2,)),), ActionSpec(2)), 0
)
TEXT = """name: "%s" op: "Const" attr {key: "dtype" value {type: DT_STRING}}
    attr {key: "value" value {tensor {dtype: DT_STRING tensor_shape {} string_val: "marker"}}}"""
WRITES = 'node {name: "restore" op: "WriteFile" input: "path" input: "path"}'
CALLS = """node {name: "restore" op: "StatefulPartitionedCall" attr {key: "Tin" value {list {}}}
    attr {key: "Tout" value {list {}}} attr {key: "f" value {func {name: "write"}}}}
    library {function {signature {name: "write"} node_def {%s}
    node_def {name: "w" op: "WriteFile" input: "own:output:0" input: "own:output:0"}}}"""


@pytest.fixture(autouse=True)
def nothing_is_trusted(monkeypatch, tmp_path):
    monkeypatch.setattr(plugins, "_trusted", set())
    monkeypatch.chdir(tmp_path)


def onnx_model(metadata=METADATA, **node):
    ports = [onnx.helper.make_tensor_value_info(x, 1, ["batch", 2]) for x in ("obs_0", "out")]
    nodes = [onnx.helper.make_node("Identity", ["obs_0"], ["out"], **node)]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", ports[:1], ports[1:]))
    model.metadata_props.add(key=ONNX_METADATA_KEY, value=metadata)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [WRITES, CALLS % (TEXT % "own")], ids=["itself", "by a function"])
def test_a_saved_model_that_writes_a_file_runs_only_when_trusted(nodes, tmp_path, capsys):
    from tensorflow.core.protobuf import saved_model_pb2

    text = f"""meta_graphs {{graph_def {{node {{{TEXT % "path"}}} node {{{TEXT % "file"}}} {nodes}}}
        saver_def {{restore_op_name: "restore" filename_tensor_name: "file:0"}}}}"""
    folder = tmp_path / "1"
    for name in ("variables", "assets.extra"):
        (folder / name).mkdir(parents=True)
    (folder / contract.METADATA_FILE).write_text(METADATA, encoding="utf-8")
    saved = text_format.Parse(text, saved_model_pb2.SavedModel())
    (folder / contract.GRAPH_FILE).write_bytes(saved.SerializeToString())

    assert main(["inspect", str(folder)]) == 1
    assert "WriteFile" in capsys.readouterr().out
    with pytest.raises(UntrustedCodeError, match="add --trust WriteFile,"):
        load_model(folder)
    assert not (tmp_path / "marker").exists()

    if nodes == WRITES:
        plugins.trust("WriteFile")
        load_model(folder)
        assert (tmp_path / "marker").exists()


def test_a_runtimes_own_operator_is_not_run(tmp_path):
    onnx.save(onnx_model(domain="com.microsoft"), "model.onnx")
    with pytest.raises(UntrustedCodeError, match=r"--trust com\.microsoft\.Identity"):
        load_model(tmp_path / "model.onnx")


def test_an_operator_inside_a_function_is_checked_too(tmp_path):
    model = onnx_model()
    model.functions.add(name="Identity").node.add(op_type="EPContext", domain="com.microsoft")
    onnx.save(model, "model.onnx")
    with pytest.raises(UntrustedCodeError, match="EPContext"):
        load_model(tmp_path / "model.onnx")


def with_outside_weights():
    model = onnx_model()
    tensor = model.graph.node[0].attribute.add(name="value").t
    tensor.data_location = tensor.EXTERNAL
    return model.SerializeToString()


def with_metadata(**changes):
    return onnx_model(json.dumps(json.loads(METADATA) | changes)).SerializeToString()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (with_outside_weights(), "keeps weights in other files"),
        (onnx_model("[" * 200_000).SerializeToString(), "metadata is damaged"),
        (with_metadata(settings=json.loads("[" * 400 + "]" * 400)), "nested too deeply"),
        (with_metadata(step=float("inf")), "metadata is damaged"),
        (with_metadata(memory_size=-1), "negative or too large"),
        (onnx_model().SerializeToString().replace(b"Identity", b"Identit\xff"), "no ONNX model"),
    ],
    ids=["outside", "too deep to read", "too deep to show", "infinite", "negative", "not text"],
)
def test_an_odd_file_gets_a_plain_error(content, complaint, tmp_path, capsys):
    (tmp_path / "model.onnx").write_bytes(content)
    assert main(["inspect", "model.onnx"]) == 2
    assert complaint in capsys.readouterr().err


def test_a_files_text_does_not_steer_the_terminal(capsys):
    model = onnx_model()
    model.producer_name = model.graph.output[0].name = "a\x1b[31m\nforged"
    onnx.save(model, "model.onnx")
    main(["inspect", "model.onnx"])
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert r"by a\x1b[31m\nforged" in shown
    assert "\nforged" not in shown
