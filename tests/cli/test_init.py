import attrs
import gymnasium
import pytest

from kerasrl.cli.init import BehaviorSurvey, Survey, starter_config
from kerasrl.cli.main import main
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.algorithm import Proposal
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS
from kerasrl.settings import EnvSettings, load_settings


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("kerasrl.system.console.show_logs", lambda debug: None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def propose(monkeypatch):
    """Makes SAC the only learner with a proposal, which suits the games that the test says."""

    def only_sac(suits):
        for name, algorithm in BUILT_IN_ALGORITHMS.items():
            proposal = Proposal(suits, [("trainer_type: sac", "why")], "Try sac.")
            changed = attrs.evolve(algorithm, proposal=proposal if name == "sac" else None)
            monkeypatch.setitem(BUILT_IN_ALGORITHMS, name, changed)

    return only_sac


def test_it_writes_a_valid_file_and_replaces_one_only_when_forced(tmp_path):
    path, command = tmp_path / "Pendulum-v1.yaml", ["init", "--env", "gym:Pendulum-v1"]
    assert main(command) == 0
    run = load_settings(path)
    assert (list(run.behaviors), run.env_settings.env_path) == (["Pendulum-v1"], "gym:Pendulum-v1")
    path.write_text("mine")
    assert (main(command), path.read_text()) == (2, "mine")
    assert main([*command, "--force"]) == 0
    assert load_settings(path) == run


def three_carts():
    return gymnasium.make_vec("CartPole-v1", 3)


@pytest.mark.parametrize(("env", "areas"), [(f"{__name__}:three_carts", 1), ("CartPole-v1", 8)])
def test_num_areas_is_proposed_only_where_it_sets_the_count(tmp_path, env, areas):
    assert main(["init", "--env", f"gym:{env}", "-o", "game.yaml"]) == 0
    assert load_settings(tmp_path / "game.yaml").env_settings.num_areas == areas


def test_an_id_without_its_prefix_is_explained(capsys):
    assert main(["init", "--env", "CartPole-v1"]) == 2
    assert "write gym:ID" in capsys.readouterr().err


def test_it_finds_every_behavior(tmp_path, capsys):
    assert main(["init", "--env", "pettingzoo:tests.envs.toys:Relay", "-o", "-"]) == 0
    assert not list(tmp_path.iterdir())
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert list(load_settings(tmp_path / "printed.yaml").behaviors) == ["runner", "judge"]


@pytest.mark.parametrize(
    ("game", "teams"),
    [
        ("tictactoe_v3", {"player_1": 0, "player_2": 1}),
        ("rps_v2", {"player_0": 0, "player_1": 1}),
        ("mpe2.simple_spread_v4", {}),
    ],
)
def test_a_zero_sum_game_gets_teams_and_self_play(tmp_path, game, teams):
    command = ["init", "--env", f"pettingzoo:{game}", "--num-areas", "2", "--seed", "1"]
    assert main([*command, "-o", "game.yaml"]) == 0
    run = load_settings(tmp_path / "game.yaml")
    assert {name: agent.team for name, agent in run.env_settings.agents.items()} == teams
    assert [bool(behavior.self_play) for behavior in run.behaviors.values()] == [bool(teams)]


@pytest.mark.parametrize(("teams", "is_told"), [([0], True), ([0, 1], False)])
def test_opponents_in_one_team_of_a_unity_game_are_pointed_out(teams, is_told):
    found = Survey({"A": sighting((4,), teams=teams)}, has_opposite_ends=True)
    assert ("Team Id" in starter_config(EnvSettings(), found)) == is_told


@pytest.mark.parametrize("name", ["Striker", "yes", "3DBall", "12", "a: b #c", "Läufer\n*"])
def test_groups_teams_and_cameras_shape_the_file_whatever_the_names(tmp_path, name, propose):
    propose(lambda game: False)
    spec = BehaviorSpec((SensorSpec("eye", (12, 30, 3)),), ActionSpec(2))
    settings = EnvSettings(env_path=r"C:\My Games\Ball.exe", env_args=("--level", "2"))
    text = starter_config(
        settings, Survey({name: BehaviorSurvey(spec, teams={0, 1}, has_groups=True)})
    )
    (tmp_path / "game.yaml").write_text(text, encoding="utf-8")
    run = load_settings(tmp_path / "game.yaml")
    behavior = run.behaviors[name]
    assert run.env_settings == settings
    assert (behavior.trainer_type, behavior.network_settings.vis_encode_type) == ("poca", "match3")
    assert behavior.self_play


def sighting(*shapes, teams=(0,), has_groups=False):
    sensors = tuple(SensorSpec(f"sensor{k}", shape) for k, shape in enumerate(shapes))
    return BehaviorSurvey(
        BehaviorSpec(sensors, ActionSpec(2)), teams=set(teams), has_groups=has_groups
    )


def proposed(tmp_path, *behaviors, env_path=None):
    text = starter_config(
        EnvSettings(env_path=env_path), Survey(dict(zip("AB", behaviors, strict=False)))
    )
    (tmp_path / "game.yaml").write_text(text, encoding="utf-8")
    return text, list(load_settings(tmp_path / "game.yaml").behaviors.values())


@pytest.mark.parametrize(
    ("env_path", "behaviors", "otherwise"),
    [
        ("Game.exe", [sighting((4,)), sighting((6,))], ["ppo", "ppo"]),
        ("gym:Pendulum-v1", [sighting((3,))], ["ppo"]),
        (None, [sighting((4,)), sighting((4,), has_groups=True)], ["ppo", "poca"]),
    ],
)
def test_a_learner_is_proposed_where_it_says_that_it_suits(
    tmp_path, propose, env_path, behaviors, otherwise
):
    propose(lambda game: True)
    text, written = proposed(tmp_path, *behaviors, env_path=env_path)
    assert {x.trainer_type for x in written} == {"sac"}
    assert "Try sac." not in text

    propose(lambda game: False)
    text, written = proposed(tmp_path, *behaviors, env_path=env_path)
    assert [x.trainer_type for x in written] == otherwise
    assert "Try sac." in text


@pytest.mark.parametrize(
    ("side", "encoder"), [(84, "simple"), (12, "match3"), (3, "fully_connected")]
)
def test_a_proposed_learner_gets_an_encoder_that_fits_the_images(tmp_path, propose, side, encoder):
    propose(lambda game: True)
    _, (written,) = proposed(tmp_path, sighting((side, 84, 3)))
    assert written.network_settings.vis_encode_type == encoder


@pytest.mark.parametrize(
    ("env_path", "behavior", "trainer"),
    [
        (None, sighting((55,), (2,)), "auto"),
        (None, sighting((84, 84, 3)), "auto"),
        (None, sighting((55,), teams=(0, 1), has_groups=True), "auto"),
        (None, sighting((24, 32, 3)), "ppo"),
        ("gym:Pendulum-v1", sighting((3,)), "ppo"),
    ],
)
def test_auto_is_proposed_where_it_wins(tmp_path, env_path, behavior, trainer):
    _, (written,) = proposed(tmp_path, behavior, env_path=env_path)
    assert (written.trainer_type, bool(written.self_play)) == (trainer, len(behavior.teams) > 1)
