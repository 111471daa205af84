"""Plays exported models in a game of this process, and gives `evaluate` its result."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from kerasrl.data.scores import Score, p_value
from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.data.trajectories import Episodes
from kerasrl.envs.kinds import find_kind, missing_paths
from kerasrl.envs.protocol import Actions, Environment, EnvRecipe, Exchange
from kerasrl.errors import ConfigError, EditorStoppedError, EnvError
from kerasrl.evaluation.episodes import Collect, EvaluationRun, Progress, play_evaluation
from kerasrl.evaluation.policy_map import ModelPolicy, PolicyMap, team_label
from kerasrl.export.runtimes import ExportedModel
from kerasrl.rollout.pool import open_environment
from kerasrl.rollout.requests import Rollout, RolloutRequest
from kerasrl.rollout.worker import Watcher, Worker
from kerasrl.settings import EnvSettings, RunSettings

logger = logging.getLogger(__name__)

# The likeliest actions are tried for this many episodes at most. They do far better if they gain
# this share of the score, and chance would do so this seldom.
LIKELIEST_EPISODES, FAR_BETTER, FAR_BETTER_CHANCE = 100, 0.1, 0.01


@attrs.frozen(kw_only=True)
class TeamResult:
    """How one team of one behavior has played.

    Attributes:
        score: Own plus group reward per episode.
        mean_group_reward: The part of the score that groups earned.
        std_reward: Of one agent's return.
    """

    behavior: str
    team: int
    score: Score
    mean_group_reward: float
    std_reward: float
    mean_length: float


@attrs.frozen(kw_only=True)
class EvaluationResult:
    """What `kerasrl.evaluate` returns. The first four are as in `TeamResult`, for all teams.

    Attributes:
        statistics: What the game reported meanwhile, by tag.
        sample: Whether actions were drawn. If not, they were the likeliest.
        likeliest_score: That of the likeliest actions, if they were tried as well.
    """

    score: Score
    mean_group_reward: float
    std_reward: float
    mean_length: float
    teams: Sequence[TeamResult]
    statistics: Mapping[str, float]
    sample: bool
    seed: int
    likeliest_score: Score | None = None


class EvaluationSession:
    """One session of a game, in which exported models play one after another.

    Args:
        environment: Not yet run. The caller closes it.
        max_length: A longer episode counts as far as it has come.
    """

    def __init__(self, environment: Environment, game: EnvSettings, max_length: int | None) -> None:
        self._environment, self._game, self._max_length = environment, game, max_length
        self._worker: Worker | None = None

    def play(
        self,
        policy_for: Callable[[TeamKey, BehaviorSpec], ModelPolicy],
        *,
        episodes: int,
        is_scored: Callable[[TeamKey], bool] = lambda key: True,
        evaluation: EvaluationRun | None = None,
        counts_walkovers: bool = True,
        watch: Watcher | None = None,
        on_progress: Progress = lambda share: None,
    ) -> EvaluationRun:
        """Plays one set of models, as `play_evaluation` does.

        Args:
            policy_for: Asked for each team when it first has to decide, after each reset.
            watch: Is not shown the teams that have yet to decide. The last exchange has no actions.
        """
        policies: dict[TeamKey, ModelPolicy] = {}

        def show(exchange: Exchange, actions: Mapping[TeamKey, Actions]) -> None:
            if watch:
                records = {key: each for key, each in exchange.records.items() if key in policies}
                watch(exchange._replace(records=records), actions)

        def reset() -> Collect:
            if self._worker:
                self._environment.reset()
            # A new worker, as models may differ in their memory and their order of sensors.
            self._worker = worker = Worker(self._environment, watch=show)
            policies.clear()

            def collect(decisions: int) -> Rollout:
                request = RolloutRequest(policies=policies, max_decisions=decisions, scoring=True)
                rollout = worker.collect(request)
                policies.update({key: policy_for(key, x) for key, x in rollout.new_teams.items()})
                return rollout

            return collect

        evaluation = play_evaluation(
            reset,
            self._game,
            is_scored=is_scored,
            episodes=episodes,
            max_length=self._max_length,
            evaluation=evaluation,
            is_first=self._worker is None,
            counts_walkovers=counts_walkovers,
            on_progress=on_progress,
        )
        if self._worker:
            show(self._worker.latest_exchange, {})
        return evaluation


@contextlib.contextmanager
def open_task(
    settings: RunSettings, *, render: bool = False, factory: Callable[..., object] | None = None
) -> Iterator[Environment]:
    """Opens the environment, with each parameter at its last lesson."""
    env = settings.env_settings
    if missing := missing_paths(settings):
        raise ConfigError("\n".join(missing))
    if render:
        # Frames need no screen, and SDL would print an error where it finds none.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    recipe = EnvRecipe(
        settings=env,
        engine=settings.engine_settings,
        seed=env.seed,
        render=render,
        factory=factory,
        trains=False,
    )
    parameters = settings.environment_parameters.items()
    with contextlib.closing(open_environment(recipe)) as environment:
        environment.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        yield environment


def evaluate_policy_map(
    environment: Environment,
    game: EnvSettings,
    policy_map: PolicyMap,
    *,
    episodes: int,
    sample: bool | None,
    max_length: int,
    watch: Watcher | None = None,
    on_progress: Progress = lambda share: None,
) -> EvaluationResult:
    """Scores each team's model.

    Args:
        sample: None plays as the game will. Unity draws its actions, so there the likeliest are
            tried afterwards.
    """
    session = EvaluationSession(environment, game, max_length)
    policies: dict[TeamKey, ModelPolicy] = {}
    draws = find_kind(game.env_path).exports_for_unity if sample is None else sample

    def policy_for(key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        if key not in policies:
            policies[key] = ModelPolicy(key.behavior, spec, policy_map(key), sample=draws)
        return policies[key]

    evaluation = session.play(policy_for, episodes=episodes, watch=watch, on_progress=on_progress)
    if not len(evaluation):
        raise EnvError("No episode ended. Check that the game's agents ask for decisions.")
    warn_of_cuts(evaluation.cut, max_length)
    policy_map.warn_of_unused(evaluation.teams)
    likeliest = None
    # Against a rival that changes its ways too, a gain would say nothing.
    if draws and sample is None and len({key.team for key in evaluation.teams}) == 1:
        for policy in policies.values():
            policy.sample = False
        with contextlib.suppress(EditorStoppedError, KeyboardInterrupt):  # The result stands.
            count = min(episodes, LIKELIEST_EPISODES)
            if len(other := session.play(policy_for, episodes=count, on_progress=on_progress)):
                likeliest = other.score()
                models = dict.fromkeys(map(policy_map.locate, policies))
                _tell_if_far_better(likeliest, evaluation.score(), models)
    teams = [_team_result(evaluation, key) for key in evaluation.teams]
    overall = _team_result(evaluation, *evaluation.teams)
    return EvaluationResult(
        score=overall.score,
        mean_group_reward=overall.mean_group_reward,
        std_reward=overall.std_reward,
        mean_length=overall.mean_length,
        teams=teams,
        statistics=evaluation.game_statistics(),
        sample=draws,
        seed=game.seed,
        likeliest_score=likeliest,
    )


def play(
    environment: Environment,
    model_for: Callable[[TeamKey], ExportedModel],
    *,
    episodes: int,
    sample: bool = False,
    counts_walkovers: bool = True,
    awaited: str | None = None,
    watch: Watcher | None = None,
) -> dict[TeamKey, Episodes]:
    """Plays whole episodes, however long, and returns each team's. For recording them.

    Args:
        awaited: A `Behavior` or `Behavior:team` to play on for, if it has had only walkovers.
    """
    deciding = set()

    def policy_for(key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        deciding.add(key)
        return ModelPolicy(key.behavior, spec, model_for(key), sample=sample)

    def is_scored(key: TeamKey) -> bool:
        return counts_walkovers or key in deciding or awaited in (key.behavior, team_label(key))

    evaluation = EvaluationSession(environment, EnvSettings(), None).play(
        policy_for,
        episodes=episodes,
        is_scored=is_scored,
        counts_walkovers=counts_walkovers,
        watch=watch,
    )
    return {key: evaluation.episodes(key) for key in evaluation.teams}


def warn_of_cuts(count: int, max_length: int) -> None:
    if count:
        logger.warning(
            "%d episodes had not ended after %d steps, and count as far as they had come. "
            "--max-episode-steps raises that limit.",
            count,
            max_length,
        )


def _team_result(evaluation: EvaluationRun, *keys: TeamKey) -> TeamResult:
    """Returns the result of these teams together, under the first one's name."""
    episodes, tally = evaluation.episodes(*keys), evaluation.tally(*keys)
    return TeamResult(
        behavior=keys[0].behavior,
        team=keys[0].team,
        score=tally.score(),
        mean_group_reward=tally.group_reward,
        std_reward=float((episodes.rewards + episodes.group_rewards).std()),
        mean_length=float(episodes.lengths.mean()),
    )


def _tell_if_far_better(likeliest: Score, drawn: Score, models: Iterable[Path]) -> None:
    is_far = likeliest.mean - drawn.mean > FAR_BETTER * max(abs(likeliest.mean), abs(drawn.mean))
    if is_far and p_value(likeliest, drawn) < FAR_BETTER_CHANCE:
        logger.warning(
            "By its likeliest actions the model scores %.3f, but Unity draws its actions, and gets "
            "%.3f. Tick Deterministic Inference in the agent's Behavior Parameters, or write a "
            "file that plays the likeliest on any package: %s",
            likeliest.mean,
            drawn.mean,
            " and ".join(f'kerasrl export "{model}" --deterministic' for model in models),
        )
