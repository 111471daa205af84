import re
import runpy
import struct
import uuid
from pathlib import Path

import numpy as np
import pytest

import kerasrl
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.store.finding import find_checkpoint
from kerasrl.unity.side_channels import SideChannels, split_frames

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.mark.slow
def test_the_script_trains_until_its_callback_is_content_and_plays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    result = runpy.run_path(str(EXAMPLES / "train_and_play.py"), run_name="__main__")["result"]

    assert result.was_stopped
    behavior = result.behaviors["CartPole-v1"]
    assert behavior.mean_reward >= 100
    assert behavior.best_reward > 50
    # Random play lasts about 22 steps.
    assert float(re.search(r"scores ([\d.]+)", capsys.readouterr().out)[1]) > 50


@pytest.mark.slow
def test_the_encoder_and_the_reward_signal_learn_resume_and_export(tmp_path):
    summaries = []

    def train(**arguments):
        result = kerasrl.train(
            EXAMPLES / "plugins.yaml", results_dir=tmp_path, callback=summaries.append, **arguments
        )
        return result.behaviors["CartPole-v1"], find_checkpoint(result.path, None).read_variables()

    _, untrained = train(max_steps=100, seed=1)
    result, trained = train(max_steps=4000, resume=True)
    # Too few steps for an update, and a seed that would start from other weights.
    _, resumed = train(max_steps=result.step + 100, resume=True, seed=2)

    def moved(pattern):
        names = [name for name in trained if re.search(pattern, name)]
        return [not np.array_equal(untrained[name], trained[name]) for name in sorted(names)]

    assert moved(r"^rewards/novelty/model/") == [True] * 4  # Two kernels and two biases.
    assert moved(r"^policy/.*/fourier") == [False, True, True]  # The projection is fixed.
    for name in filter(re.compile(r"^rewards/novelty/|/fourier").search, trained):
        np.testing.assert_array_equal(resumed[name], trained[name], err_msg=name)
    assert {"Losses/Novelty Loss", "Policy/Novelty Reward"} <= summaries[-1].scalars.keys()
    assert kerasrl.load_policy(result.onnx).act(np.zeros(4, np.float32)) in (0, 1)
    assert len((EXAMPLES / "encoder.py").read_text(encoding="utf-8").splitlines()) < 30


def test_the_side_channel_speaks_as_unitys_float_properties_channel_does(tmp_path, capsys):
    plugin = {
        "import_path": "examples.side_channel:FloatProperties",
        "options": {"properties": {"difficulty": 2}},
    }
    run = kerasrl.settings.load_settings({"env_settings": {"side_channels": [plugin]}})
    channels = SideChannels(
        EnvRecipe(
            settings=run.env_settings,
            engine=run.engine_settings,
            worker_id=3,
            seed=0,
            log_dir=tmp_path,
        )
    )
    identity = uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7").bytes_le

    sent = [message for to, message in split_frames(channels.outgoing()) if to == identity]
    channels.receive(identity + struct.pack("<ii4sf", 12, 4, b"wind", 0.5))

    assert sent == [
        struct.pack("<i6sf", 6, b"worker", 3),
        struct.pack("<i10sf", 10, b"difficulty", 2),
    ]
    assert channels.outgoing() == b""
    assert capsys.readouterr().out == "Game 3 set wind to 0.5\n"
