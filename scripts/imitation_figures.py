"""Reproduces the figures of docs/imitation.md. From the repository's root:

python -m scripts.imitation_figures unity-demos --demos FOLDER
python -m scripts.imitation_figures reach trek-offline trek-gail trek-cloning
python -m scripts.imitation_figures rnd curiosity no-signal --seeds 1 2 3 4 5
python -m scripts.imitation_figures hopper-bc hopper-gail --expert results/hopper
"""

import argparse
import contextlib
import functools
import io
import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import yaml

import kerasrl
from kerasrl.cli.main import main as kerasrl_command
from tests.learners import reach
from tests.player.launch import CONFIGS, ROOT, player_executable

Config = dict[str, Any]
Figure = Callable[[argparse.Namespace, int], Iterator[str]]
"""Yields the results for one seed. It runs in an empty folder."""

UNITY_DEMOS = ("ExpertPushBlock", "ExpertHallway", "ExpertCrawlerSta")
HOPPER = ("--env", "gym:Hopper-v4", "--num-areas", "10")


def unity_demos(args: argparse.Namespace, seed: int) -> Iterator[str]:
    for name in UNITY_DEMOS:
        demo = str(args.demos / f"{name}.demo")
        behavior = {
            "trainer_type": "bc",
            "demo_path": demo,
            "network_settings": {"normalize": name == "ExpertCrawlerSta"},
            "max_steps": 128_000,
            "summary_freq": 128_000,
        }
        _, (scalars,) = reach.train(Path(), behavior, run_id=name, seed=seed)
        errors = {tag: round(x, 3) for tag, x in scalars.items() if tag.startswith("Validation/")}
        yield f"{name}: {errors}"


def reach_matrix(args: argparse.Namespace, seed: int) -> Iterator[str]:
    for trainer, continuous, camera in itertools.product(["ppo", "sac"], *[[False, True]] * 2):
        folder = Path(tempfile.mkdtemp(dir="."))
        shares = reach.imitate(folder, trainer, continuous=continuous, camera=camera, seed=seed)
        yield f"{trainer}, {continuous=}, {camera=}: play {shares[0]:.3f}, model {shares[1]:.3f}"


def trek(name: str | None, args: argparse.Namespace, seed: int) -> Iterator[str]:
    """With one of the stand-in player's configs, or else by offline cloning at its defaults."""
    player = player_executable(Path.cwd())

    def play(*arguments: str) -> str:
        command = [str(player), "--game", "Trek", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    play("--record", "Trek.demo", "--episodes", "20")
    if name:
        config = _read(CONFIGS / name)
        config["env_settings"] = {"env_path": str(player), "env_args": ["--game", "Trek"]}
    else:
        behavior = {"trainer_type": "bc", "demo_path": "Trek.demo", "max_steps": 128_000}
        config = {"behaviors": {"Trek": behavior}}
    yield play("--onnx", str(_train(config, seed)), "--sample", "--episodes", "200")


def mountain_car(signal: str | None, args: argparse.Namespace, seed: int) -> Iterator[str]:
    """The two configs differ only in their signal, so one run without it serves both."""
    config = _read(ROOT / "config" / "gym" / f"MountainCarContinuous-{signal or 'rnd'}.yaml")
    if signal is None:
        del config["behaviors"]["MountainCarContinuous-v0"]["reward_signals"]["rnd"]
    policy = kerasrl.load_policy(_train(config, seed))
    env, arrivals, total = gymnasium.make("MountainCarContinuous-v0"), 0, 0.0
    for episode in range(20):
        (observation, _), has_arrived, is_late = env.reset(seed=episode), False, False
        while not (has_arrived or is_late):
            observation, reward, has_arrived, is_late, _ = env.step(policy.act(observation))
            total += float(reward)
        arrivals += has_arrived
    yield f"reached the goal in {arrivals} of 20 episodes, mean return {total / 20:.1f}"


def hopper(name: str, args: argparse.Namespace, seed: int) -> Iterator[str]:
    recording = ("--output", "hopper.demo", "--episodes", "10", "--seed", "0")
    _command("demo", "record", str(args.expert), *HOPPER, *recording)
    model = _train(_read(ROOT / "config" / "gym" / name), seed)
    ours, experts = _hopper_return(model), _hopper_return(args.expert)
    yield f"return {ours:.0f}, expert's {experts:.0f}, share {ours / experts:.3f}"


@functools.cache
def _hopper_return(model: Path) -> float:
    report = _command("evaluate", str(model), *HOPPER, "--episodes=20", "--seed=1000", "--json")
    return float(json.loads(report)["mean_reward"])


def _read(path: Path) -> Config:
    return dict(yaml.safe_load(path.read_text(encoding="utf-8")))


def _train(config: Config, seed: int) -> Path:
    """The model as it is at the end of training."""
    (result,) = kerasrl.train(config, seed=seed, results_dir=Path.cwd()).behaviors.values()
    assert result.onnx
    return result.onnx


def _command(*arguments: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if code := kerasrl_command(list(arguments)):
            raise SystemExit(code)
    return output.getvalue()


FIGURES: dict[str, Figure] = {
    "unity-demos": unity_demos,
    "reach": reach_matrix,
    "trek-offline": functools.partial(trek, None),
    "trek-gail": functools.partial(trek, "Trek-gail.yaml"),
    "trek-cloning": functools.partial(trek, "Trek-bc.yaml"),
    "rnd": functools.partial(mountain_car, "rnd"),
    "curiosity": functools.partial(mountain_car, "curiosity"),
    "no-signal": functools.partial(mountain_car, None),
    "hopper-bc": functools.partial(hopper, "Hopper-bc.yaml"),
    "hopper-gail": functools.partial(hopper, "Hopper-gail.yaml"),
}


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="+", choices=FIGURES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--demos", type=absolute, default=".", help="holds Unity's Expert*.demo")
    parser.add_argument("--expert", type=absolute, default="results/hopper", help="a Hopper model")
    args = parser.parse_args()
    for name, seed in itertools.product(args.figures, args.seeds):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for line in FIGURES[name](args, seed):
                print(f"RESULT {name}, seed {seed}: {line}", flush=True)


if __name__ == "__main__":
    main()
