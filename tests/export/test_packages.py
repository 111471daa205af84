"""Files made for Unity's package 2.x or for later ones, as we play and judge them."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from kerasrl import load_policy
from kerasrl.cli.main import main
from kerasrl.data.specs import ActionSpec, BehaviorSpec, ExportTarget, SensorSpec
from kerasrl.export import onnx_file
from kerasrl.export.contract import Provenance, write_metadata
from tests.export.onnx_files import doubling_model, floats

ENTITIES = np.float32([[1, 2, 3], [4, 5, 6]])
ONLY_2, ONLY_3 = "package 2.x only", "package 3 and later only"
BOTH = "package 2.x, and package 3 and later"


def listing_model(*, unscrambles, shape=(2, 3)):
    """Its actions are its entities' values in a row. It unscrambles as ML-Agents 0.30 does."""
    model, size = doubling_model(), shape[0] * shape[1]
    graph = model.graph
    graph.input[0].CopyFrom(floats("obs_0", ["batch", *shape]))
    graph.initializer[2].CopyFrom(
        numpy_helper.from_array(np.float32([size]), graph.initializer[2].name)
    )
    for name, target in (("entities", [-1, *shape]), ("row", [-1, size])):
        graph.initializer.append(numpy_helper.from_array(np.int64(target), name))
    del graph.node[:2]
    for output in graph.output[:2]:
        name = output.name
        output.CopyFrom(floats(name, ["batch", size]))
        if unscrambles:
            graph.node.append(
                helper.make_node("Transpose", ["obs_0"], [f"{name}.t"], perm=[0, 2, 1])
            )
            graph.node.append(helper.make_node("Reshape", [f"{name}.t", "entities"], [f"{name}.e"]))
        source = f"{name}.e" if unscrambles else "obs_0"
        graph.node.append(helper.make_node("Reshape", [source, "row"], [name]))
    return model


def recording(model, target):
    """With our metadata. Without a target, it is that of format 1."""
    spec = BehaviorSpec(
        (SensorSpec("things", (2, 3)),), ActionSpec(6), target or ExportTarget.UNITY
    )
    record = json.loads(write_metadata(Provenance("Agent", 0, {}), spec, 0))
    if target is None:
        record["format"] = 1
        del record["spec"]["target"]
    model.metadata_props.add(key="kerasrl", value=json.dumps(record))
    return model


def with_node(model, operator, **attributes):
    model.graph.initializer.append(numpy_helper.from_array(np.ones([1] * 4, np.float32), "image"))
    model.graph.node.append(helper.make_node(operator, ["image"], ["unread"], **attributes))
    return model


def saved(model, folder):
    onnx.save(model, folder / "Agent.onnx")
    return str(folder / "Agent.onnx")


FORMS = {
    "ML-Agents 0.30": (listing_model(unscrambles=True), ONLY_2),
    "ML-Agents 1": (listing_model(unscrambles=False), ONLY_3),
    "ours for 2": (recording(listing_model(unscrambles=True), ExportTarget.UNITY_2), ONLY_2),
    "ours for 3": (recording(listing_model(unscrambles=False), ExportTarget.UNITY_3), ONLY_3),
    "ours of format 1": (recording(listing_model(unscrambles=False), None), ONLY_3),
}
VERDICTS = FORMS | {
    "vectors": (doubling_model(), BOTH),
    "one entity": (listing_model(unscrambles=False, shape=(1, 3)), BOTH),
    "Erf": (with_node(doubling_model(), "Erf"), ONLY_3),
    "channels last": (with_node(doubling_model(), "Transpose", perm=[0, 2, 3, 1]), ONLY_3),
    "attention's heads": (with_node(doubling_model(), "Transpose", perm=[0, 2, 1, 3]), BOTH),
}


def test_package_2_fills_an_entity_input_column_by_column():
    assert onnx_file.scramble(ENTITIES[np.newaxis]).tolist() == [[[1, 3, 5], [2, 4, 6]]]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_played_with_its_entities_in_order(form, tmp_path):
    action = load_policy(saved(FORMS[form][0], tmp_path)).act([ENTITIES])
    assert action.continuous.tolist() == [1, 2, 3, 4, 5, 6]


def test_an_encoder_that_begins_with_a_transpose_is_not_taken_for_package_2s_form(tmp_path):
    model = recording(listing_model(unscrambles=True), ExportTarget.UNITY_3)
    action = load_policy(saved(model, tmp_path)).act([ENTITIES])
    assert action.continuous.tolist() == [1, 4, 2, 5, 3, 6]


@pytest.mark.parametrize("case", VERDICTS)
def test_inspect_says_which_packages_a_file_is_right_for(case, tmp_path, capsys):
    model, verdict = VERDICTS[case]
    path = saved(model, tmp_path)

    assert main(["inspect", path]) == 0

    shown = capsys.readouterr().out
    assert f"It is right for ML-Agents {verdict}." in shown
    assert ("WRONG for ML-Agents package 2.x" in shown) == (verdict == ONLY_3)
    assert ("WRONG for ML-Agents package 3" in shown) == (verdict == ONLY_2)
    assert main(["inspect", path, "--unity-package", "2.0.1"]) == (verdict == ONLY_3)
    assert main(["inspect", path, "--unity-package", "4"]) == (verdict == ONLY_2)


def test_a_file_that_no_package_plays_fails_inspection(tmp_path, capsys):
    path = saved(with_node(listing_model(unscrambles=True), "Erf"), tmp_path)
    assert main(["inspect", path]) == 1
    shown = capsys.readouterr().out
    assert "Barracuda lacks Erf" in shown
    assert "would accept" not in shown


@pytest.mark.parametrize("version", ["", "latest", "0.30.0", "1.1.0"])
def test_what_is_no_version_of_unitys_package_is_refused(version, capsys):
    with pytest.raises(SystemExit):
        main(["export", "run", "--unity-package", version])
    assert "Package Manager" in capsys.readouterr().err


def test_ml_agents_own_entity_model_plays_alike_in_both_forms(real, tmp_path):
    original = real / "onnx" / "Sorter.onnx"
    model = onnx.load(original)
    assert onnx_file.scrambled_inputs(model, None) == {"obs_0": False}
    onnx_file.add_unscrambling(model.graph, "obs_0", (20, 23))
    rng = np.random.default_rng(0)
    seen = {n: [rng.random(shape) for shape in ((20, 23), (10,), (8,))] for n in range(50)}

    first, second = (
        [action.discrete.tolist() for action in load_policy(path).act_many(seen).values()]
        for path in (original, saved(model, tmp_path))
    )

    assert first == second
    assert len(set(map(tuple, first))) > 1
