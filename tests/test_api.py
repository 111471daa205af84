import concurrent.futures
import io
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import kerasrl
from kerasrl.settings import BehaviorSettings, EnvSettings, RunSettings
from tests.player.launch import player_executable

ROOT = Path(__file__).resolve().parents[1]
# These runs end before their first update: learning is tested elsewhere.
BRIEF = {"network_settings": {"hidden_units": 4}, "max_steps": 200, "summary_freq": 100}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corridor():
    """The class is local, like a notebook's, so that no worker can import it."""

    class Corridor(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 5, (1,))
        action_space = gymnasium.spaces.Discrete(2, start=7)

        def __init__(self, pay=lambda: 1.0):
            self.pay = pay

        def reset(self, *, seed=None, options=None):
            self.steps = 0
            return np.float32([0]), {}

        def step(self, action):
            self.steps += 1
            info = {"depth": self.steps}
            return np.float32([self.steps]), self.pay(), self.steps == 5, False, info

    return Corridor


@pytest.mark.usefixtures("without_xla")
@pytest.mark.slow
def test_a_run_from_a_file_stops_on_request_and_resumes_from_a_thread():
    Path("brief.yaml").write_text(json.dumps({"default_settings": BRIEF}), encoding="utf-8")
    handler = signal.getsignal(signal.SIGINT)

    first = kerasrl.train(
        Path("brief.yaml"), "CartPole-v1", callback=lambda s: np.int64(s.step) > 0, max_steps=10**6
    )

    stopped_at = first.behaviors["CartPole-v1"].step
    assert first.was_stopped
    assert 100 <= stopped_at < 10_000
    assert signal.getsignal(signal.SIGINT) is handler

    log = io.StringIO()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        second = threads.submit(
            kerasrl.train,
            "brief.yaml",
            "gym:CartPole-v1",
            callback=lambda summary: log.write(f"{summary.step} "),  # Truthy, but not True.
            resume=True,
            max_steps=stopped_at + 300,
        ).result()

    result = second.behaviors["CartPole-v1"]
    assert not second.was_stopped
    assert result.step >= stopped_at + 300
    assert int(log.getvalue().split()[0]) == (stopped_at // 100 + 1) * 100
    assert result.onnx.samefile("results/ppo/CartPole-v1.onnx")
    observations = dict(enumerate(np.random.default_rng(0).normal(size=(20, 4)).astype("float32")))
    assert kerasrl.load_policy(result.onnx).act_many(observations) == (
        kerasrl.load_policy(result.saved_model).act_many(observations)
    )


@pytest.mark.usefixtures("without_xla")
@pytest.mark.slow
def test_a_lambda_and_objects_in_settings_reach_worker_processes():
    make, summaries = corridor(), []
    settings = RunSettings(
        default_settings=BehaviorSettings(max_steps=200, summary_freq=100),
        env_settings=EnvSettings(num_envs=2, env_kwargs={"pay": lambda: 3.0}, info_keys=("depth",)),
    )

    result = kerasrl.train(settings, lambda pay: make(pay), callback=summaries.append)

    assert result.behaviors["Corridor"].mean_reward == 5 * 3.0
    # Depths run from 1 to 5, and the last episode may be cut short.
    assert summaries[0].scalars["Info/depth"] == pytest.approx(3, abs=0.1)
    assert kerasrl.load_policy(result.path).act(np.float32([1])) in (7, 8)


@pytest.mark.usefixtures("without_xla")
@pytest.mark.slow
def test_an_id_registered_by_the_caller_reaches_a_worker_and_a_failing_callback_saves(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", corridor())
    )

    with pytest.raises(kerasrl.KerasRLError, match=r"(?s)The callback failed.*ZeroDivisionError"):
        kerasrl.train(
            {"default_settings": BRIEF | {"threaded": True}}, "Mine-v0", callback=lambda _: 1 / 0
        )

    assert Path("results/ppo/Mine-v0.onnx").exists()


class Greeter:
    """Speaks on the channel of environment parameters, which the stand-in player logs."""

    channel_id = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")

    def __init__(self, worker_id, base):
        message = kerasrl.MessageWriter().write_string("hello").write_int(0)
        self.waiting = [message.write_float(base + worker_id)]

    def receive(self, message):
        raise AssertionError("The player sends nothing on this channel.")

    def outgoing(self):
        messages, self.waiting = self.waiting, []
        return messages


class StepWriter:
    def __init__(self, run_path, name):
        self.path, self.steps = run_path / name, []

    def write(self, summary):
        self.steps.append(summary.step)

    def close(self):
        self.path.write_text(json.dumps(self.steps), encoding="utf-8")


@pytest.mark.usefixtures("without_xla")
@pytest.mark.slow
def test_a_side_channel_and_a_writer_take_part_in_a_unity_run(tmp_path):
    channel = {"import_path": f"{__name__}:Greeter", "options": {"base": 40}}
    arguments = ["--game", "Balance", "--score", str(tmp_path / "score.jsonl")]
    config = {
        "behaviors": {"Balance": BRIEF | {"time_horizon": 5}},
        "env_settings": {"side_channels": [channel], "env_args": arguments},
        "stats_writers": [{"import_path": f"{__name__}:StepWriter", "options": {"name": "steps"}}],
    }

    result = kerasrl.train(config, player_executable(tmp_path))

    notes = map(json.loads, Path("score.jsonl").read_text(encoding="utf-8").splitlines())
    assert [note["value"] for note in notes if note.get("parameter") == "hello"] == [40]
    assert json.loads((result.path / "steps").read_text(encoding="utf-8")) == [100, 200]


@pytest.mark.slow
def test_an_encoder_that_unity_cannot_run_is_refused_before_training(tmp_path):
    encoders = {"vector": "tests.export.policies:recurrent_encoder"}
    config = {
        "behaviors": {"Balance": BRIEF | {"network_settings": {"encoders": encoders}}},
        "env_settings": {"env_args": ["--game", "Balance"]},
    }

    with pytest.raises(kerasrl.KerasRLError, match=r"operators .*Loop.*, which Unity cannot run"):
        kerasrl.train(config, player_executable(tmp_path), callback=pytest.fail)


@pytest.mark.parametrize(
    ("config", "env", "complaint"),
    [
        (BehaviorSettings(), "CartPole-v1", r"RunSettings\(default_settings="),
        (None, corridor()(), "give a function that returns a new one"),
        (None, "CartPole-v9", "write gym:ID"),
        ({"env_settings": {"num_envs": 2}}, None, "the Unity Editor is a single environment"),
        ({"behaviours": {}}, "CartPole-v1", "Rename it to 'behaviors'"),
    ],
)
def test_wrong_arguments_are_explained_before_anything_is_written(config, env, complaint):
    with pytest.raises(kerasrl.KerasRLError, match=complaint):
        kerasrl.train(config, env)

    assert not Path("results").exists()


@pytest.mark.parametrize("callback", [[print], lambda: None, lambda summary, policy, more: None])
def test_what_cannot_take_a_summary_is_refused_before_the_run_begins(callback):
    with pytest.raises(kerasrl.KerasRLError, match=r"takes \(summary\) or \(summary, policy\)"):
        kerasrl.train(None, "CartPole-v1", callback=callback)

    assert not Path("results").exists()


@pytest.mark.slow
def test_the_public_names_load_without_tensorflow():
    program = "import sys; from kerasrl import *; sys.exit('tensorflow' in sys.modules)"

    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
