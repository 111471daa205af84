import hashlib
import json
from pathlib import Path

import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import ModelError
from kerasrl.export.contract import Provenance, read_metadata, write_metadata
from kerasrl.settings import behavior_from_dict, settings_to_dict
from kerasrl.system.plugins import trust

SPEC = BehaviorSpec((SensorSpec("vector", (3,)),), ActionSpec(1, low=(0.0,), high=(float("inf"),)))


def test_paths_and_users_code_appear_only_as_hashes():
    plugin = {"import_path": "secret_lab.nets:Secret", "options": {"secret_key": "secret"}}
    trust("secret_lab.nets:Secret", "secret_lab:Eye")
    behavior = behavior_from_dict(
        {
            "init_path": "/home/secret/run",
            "network_settings": {"encoders": {"vector": plugin, "image": "secret_lab:Eye"}},
            "reward_signals": {"gail": {"demo_path": "C:\\secret\\a.demo"}, "mine": plugin},
            "behavioral_cloning": {"demo_path": "secret.demo"},
            "max_steps": 77,
        }
    )
    text = write_metadata(Provenance("Agent", 3, settings_to_dict(behavior)), SPEC, 0)
    metadata, spec = read_metadata(text, Path("Agent.onnx"))

    assert "secret" not in text.lower()
    digest = hashlib.sha256(b"/home/secret/run").hexdigest()
    assert metadata["settings"]["init_path"] == f"sha256:{digest}"
    assert (metadata["settings"]["max_steps"], spec) == (77, SPEC)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"format": 3}, "Upgrade kerasrl"), ({"spec": {}}, "damaged"), ({"format": None}, "damaged")],
)
def test_metadata_that_cannot_be_understood_is_reported(change, complaint):
    record = json.loads(write_metadata(Provenance("Agent", 3, {}), SPEC, 0)) | change
    with pytest.raises(ModelError, match=complaint):
        read_metadata(json.dumps(record), Path("Agent.onnx"))
