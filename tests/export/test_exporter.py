import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from kerasrl.cli.main import main
from kerasrl.data.specs import ActionSpec, ExportTarget, SensorSpec
from kerasrl.errors import ExportError, ModelError
from kerasrl.export import exporter
from kerasrl.export.exporter import check_exportable
from kerasrl.export.runtimes import load_model
from kerasrl.settings import Plugin
from kerasrl.version import __version__
from tests.export.policies import VECTOR, export, make_policy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def policy():
    return make_policy(normalize=True)


def with_encoder(name, target):
    return make_policy(
        target=target, encoders={"vector": Plugin(import_path=f"tests.export.policies:{name}")}
    )


def act(path, observation=(0, 0, 0, 0, 0)):
    observations = [np.array([observation], np.float32)]
    return load_model(path).act(observations, None, np.zeros((1, 0)), sample=False)[0].continuous


def test_later_exports_take_new_weights_without_tracing_again(policy, tmp_path, monkeypatch):
    export(policy, tmp_path)
    monkeypatch.delattr(exporter, "_Exporter")
    policy.head.mean.bias.assign([0.6, -9.0])

    with ThreadPoolExecutor() as background:
        exported = background.submit(export, policy, tmp_path).result()

    for path in exported:  # Zeros in leave the bias, which is clipped to ±3 and divided by 3.
        np.testing.assert_allclose(act(path), [[0.2, -1.0]], atol=1e-6)


def test_an_export_is_silent_and_ends_with_its_policy(tmp_path, capfd):
    policy = make_policy([VECTOR, SensorSpec("empty", (0,))], ActionSpec(0, (1, 2)))
    export(policy, tmp_path)
    kept = weakref.ref(exporter._EXPORTERS[policy])
    del policy
    for _ in range(2):  # Traced functions and the policy are in different cycles.
        gc.collect()

    assert kept() is None
    assert capfd.readouterr() == ("", "")


def test_a_reading_far_from_zero_is_normalized_in_the_graph(tmp_path):
    policy = make_policy(normalize=True)
    policy.preprocessor.update([np.tile([[1799.5], [1800.5]], (500, 5))])
    policy.head.mean.bias.assign([0.3, 0.6])

    for path in export(policy, tmp_path):
        np.testing.assert_allclose(act(path, [1800] * 5), [[0.1, 0.2]], atol=1e-6)


def test_paths_are_only_text(policy, tmp_path):
    exported = export(policy, tmp_path / "прогон [1] %s é 日本")
    np.testing.assert_allclose(act(exported.onnx), act(exported.version), atol=1e-6)


def test_versions_rise_and_are_pruned(policy, tmp_path):
    numbers = [export(policy, tmp_path, keep_versions=2).version.name for _ in range(3)]
    assert numbers == ["1", "2", "3"]
    assert {path.name for path in (tmp_path / "Agent" / "saved_model").iterdir()} == {"2", "3"}


def test_both_formats_record_their_origin_but_no_path(policy, tmp_path):
    settings = {"max_steps": 5, "init_path": "/home/ada/secret"}
    for path in export(policy, tmp_path, step=2**33, settings=settings):
        metadata = load_model(path).metadata
        origin = [metadata[key] for key in ("kerasrl_version", "behavior", "step")]
        assert (*origin, metadata["settings"]["max_steps"]) == (__version__, "Agent", 2**33, 5)
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        for private in (b"secret", b"site-packages", b"kerasrl-", b".py"):
            assert private not in file.read_bytes()


def test_inspect_shows_both_formats(policy, tmp_path, capsys):
    exported = export(policy, tmp_path, step=12)
    for path, verdict in zip(exported, ["Unity would accept", "Unity does not load"], strict=True):
        assert main(["inspect", str(path)]) == 0
        shown = capsys.readouterr().out
        for line in ("obs_0  float32  [batch, 5]", "step: 12", verdict):
            assert line in shown


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index"])
def test_a_damaged_saved_model_is_reported(policy, tmp_path, name):
    version = export(policy, tmp_path).version
    (version / name).write_bytes((version / name).read_bytes()[:50])
    with pytest.raises(ModelError, match="cannot be loaded"):
        load_model(version)


def test_a_diverged_policy_publishes_nothing(tmp_path):
    policy = make_policy()
    policy.head.mean.bias.assign([np.nan, 0])
    with pytest.raises(ExportError, match="not finite"):
        export(policy, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_silently_wrong_conversion_gives_way_to_a_higher_opset(tmp_path):
    exported = export(with_encoder("MiscountingEncoder", ExportTarget.ONNX), tmp_path)
    # Opset 11 is the first to compare floats.
    assert onnx.load(exported.onnx).opset_import[0].version >= 11
    np.testing.assert_allclose(act(exported.onnx, [0.5] * 5), [[0, 0]], atol=1e-6)


def test_a_model_that_disagrees_with_keras_publishes_nothing(tmp_path):
    policy = make_policy()
    export(policy, tmp_path / "first")
    policy.action_limit = 0.1  # The traced graph still divides by 3.
    with pytest.raises(ExportError, match="disagrees with the Keras policy in its continuous"):
        export(policy, tmp_path / "second")
    assert not (tmp_path / "second").exists()


def test_an_operator_that_only_newer_engines_have_is_named_and_exported(tmp_path, caplog):
    policy = with_encoder("gelu_encoder", ExportTarget.UNITY_2)
    assert check_exportable(policy) == ["Erf"]
    assert export(policy, tmp_path).onnx.is_file()
    assert "will not play under Unity's package 2.x. Barracuda lacks Erf" in caplog.text


def test_an_operator_that_unity_lacks_stops_only_a_unity_behavior(tmp_path):
    with pytest.raises(ExportError, match=r"Unity lacks these operators: .*Loop"):
        export(with_encoder("recurrent_encoder", ExportTarget.UNITY_3), tmp_path)

    exported = export(with_encoder("recurrent_encoder", ExportTarget.ONNX), tmp_path)
    steps = [1, 2, 3, 4, 5]
    np.testing.assert_allclose(act(exported.onnx, steps), act(exported.version, steps), atol=1e-5)
