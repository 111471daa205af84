"""Turns the results of play into scores, for the judge."""

from collections import defaultdict
from collections.abc import Iterator

from kerasrl.acting.orders import Delivery
from kerasrl.experience.trajectories import Episodes, first_beginning
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.scoring.cohorts import Cohorts
from kerasrl.training.scoring.episode_queue import EpisodeQueue
from kerasrl.training.scoring.judge import Score
from kerasrl.training.trainer import Trainer


class Scorer:
    """Scores each behavior by the results that it is given. Its caller knows which ones count."""

    def __init__(self, registry: BehaviorRegistry) -> None:
        self._registry = registry
        self._context = 0
        self._queues: dict[str, EpisodeQueue] = {}
        self._cohorts: defaultdict[str, Cohorts] = defaultdict(Cohorts)
        self._updates_played: dict[str, int] = {}  # Of the policy at the latest delivery.

    def begin_round(self, context: int) -> None:
        self._context = context

    def settle(self, behavior: str, delivery: Delivery) -> Episodes | None:
        """Call with every delivery. Returns the results that no earlier episode holds up."""
        self._updates_played[behavior] = self._registry.trainers[behavior].updates
        return self._queues.setdefault(behavior, EpisodeQueue(behavior)).add(delivery)

    def note_ended(self, behavior: str, results: Episodes) -> None:
        """Takes results as soon as they end."""
        self._cohorts[behavior].note_ended(results)

    def note_settled(self, behavior: str, results: Episodes) -> None:
        """Takes the same results again, once `settle` has returned them."""
        self._cohorts[behavior].add(results)

    def start_anew(self) -> None:
        """The task has changed, so what was earned so far says nothing of it."""
        self._cohorts.clear()

    def close_cohort(self, behavior: str) -> None:
        """Call at each summary. `take_scores` has the score once its episodes have all ended."""
        end = first_beginning(self._context + 1)
        self._cohorts[behavior].close(end, is_trained=bool(self._updates_played.get(behavior)))

    def take_scores(self, *, is_over: bool = False) -> Iterator[tuple[Trainer, Score]]:
        """The scores that have become known. Each rests on at least one episode an agent."""
        for name, queue in self._queues.items():
            trainer, cohorts = self._registry.trainers[name], self._cohorts[name]
            if is_over or not trainer.is_training:
                score = cohorts.take_last_score(at_least=max(queue.num_agents, queue.num_unsettled))
            elif trainer.updates != self._updates_played[name]:
                continue  # That update may have ruined the policy, which only its play can show.
            else:
                score = cohorts.take_score(queue.frontier, at_least=queue.num_agents)
            if score:
                yield trainer, score

    def is_rated(self, behavior: str) -> bool:
        return behavior in self._registry.self_play.opponents()

    def rating(self, behavior: str) -> Score:
        elo = self._registry.self_play.leagues[behavior].rating.elo
        return Score(rating=elo, is_trained=bool(self._updates_played.get(behavior)))
