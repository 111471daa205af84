"""The release's runs resume with all that they held."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from kerasrl.cli.main import main
from kerasrl.settings import dump_settings, load_settings
from kerasrl.store.formats import read_arrays
from tests.release.answers import checkpoints, read_variables
from tests.release.surface import flatten

pytestmark = pytest.mark.usefixtures("project")


def contents(checkpoint):
    """Each array's bytes, by its name. A migration may rename arrays, but must lose none."""
    arrays = {}
    for path in checkpoint.glob("*.npz"):
        read = read_arrays(path)
        if path.name.startswith("replay"):  # A replay is a ring, which may begin at any row.
            rows = {name: x for name, x in read.items() if x.ndim and name != "blocks"}
            read = {f"{path.name}/{name}": np.sort(x, axis=None) for name, x in rows.items()}
        arrays |= read
    return read_variables(checkpoint) | {name: x.tobytes() for name, x in arrays.items()}


def test_a_resume_keeps_weights_optimizers_signals_snapshots_and_the_replay(capsys):
    run = Path("runs/arena")
    before = checkpoints(run)
    released = {name: contents(run / name / f"{name}-96") for name in ("Duelist", "Glider")}
    status = run / "run_logs/training_status.json"
    rating = json.loads(status.read_bytes())["Duelist"]["elo"]
    status.unlink()
    config = yaml.safe_load((run / "configuration.yaml").read_bytes())
    config["env_settings"]["env_kwargs"] = {"stops_at_once": True}
    Path("config.yaml").write_text(yaml.safe_dump(config))

    main(["train", "config.yaml", "--resume", "--max-steps", "1000"])

    output = capsys.readouterr()
    assert "ERROR" not in output.err
    written = {path.parent.name: path for path in checkpoints(run) - before}
    for name, arrays in released.items():
        assert f"Resuming '{name}' from step 96" in output.out
        kept = set(contents(written[name]).values())
        assert [key for key, array in arrays.items() if array not in kept] == []
    assert json.loads(status.read_bytes())["Duelist"]["elo"] == rating


@pytest.mark.parametrize("run", ["arena", "entities", "camera"])
def test_a_saved_configuration_means_what_it_did(run):
    path = Path("runs", run, "configuration.yaml")
    loaded = yaml.safe_load(dump_settings(load_settings(path)))
    assert set(flatten("", loaded)) >= set(flatten("", yaml.safe_load(path.read_bytes())))
