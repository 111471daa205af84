"""Finds runs that go nowhere: episodes that never end or only time out, and a collapse."""

from collections.abc import Callable

import attrs
import numpy as np

from kerasrl.data.scores import Score, ScoreHistory
from kerasrl.data.trajectories import Episodes, Trajectories
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis.findings import Subject, TrainerView

ENDLESS = 10_000  # decisions of one agent: twice a long Max Step, with a decision at every step
ENDLESS_FACTOR = 4  # times the longest episode that has ended
ENDLESS_AT_THE_END = 1000  # the usual time limit

STALL_STEPS = 25_000
STALL_EPISODES = 10
SHORTEST_TIMER = 50  # decisions. A game's own timer calls EndEpisode, which is no truncation.
SAME_RETURN = 0.005  # as a share of its size
STEADY_SHARE, STEADY_MARGIN = 0.9, 0.25  # So many steps cost the same within this, if time costs.
PRIZE_FACTOR = 5.0  # times the mean size of the episode's other rewards
FEWEST_PRIZES = 3
EXCEPTIONS = 2.0  # that a stall outlasts, and it earns one back
EPISODES_PER_EXCEPTION = 30

SCORES_IN_A_ROW = 3  # A shorter dip is part of learning, unless the run ends in it.
STANDARD_ERRORS = 5.0  # Many, as the peak is the luckiest of all scores.
LEAST_RISE = 0.25  # as a share of the score's size
RISE_ERRORS = 3.0  # Fewer, as the start rests on few episodes, and the fall must be clear too.


class EndlessEpisodes:
    """Finds that no episode has ever ended, or that all agents have learned to last for ever."""

    topic = "the endless episodes"
    is_dead_end = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._longest_ended = 0
        self._lasted = 0  # since an episode last ended

    def look(self, rollout: Rollout) -> None:
        name = self._subject.name
        # A walkover, such as Unity reports for an agent that is disabled, has a length of 0.
        if (ended := rollout.episodes.get(name)) and (longest := int(ended.lengths.max())):
            self._longest_ended, self._lasted = max(self._longest_ended, longest), 0
            return
        for key, episodes in rollout.under_way.items():
            if key.behavior == name and len(lengths := episodes.lengths[~episodes.truncated]):
                lasted = lengths.min() if self._longest_ended else lengths.max()
                self._lasted = max(self._lasted, int(lasted))

    def finding(self, *, is_over: bool) -> str | None:
        patience = max(ENDLESS, ENDLESS_FACTOR * self._longest_ended)
        if self._lasted <= (
            ENDLESS_AT_THE_END if is_over and not self._longest_ended else patience
        ):
            return None
        subject = self._subject
        evidence = (
            f"all have lasted {self._lasted:,} decisions, where the longest before took "
            f"{self._longest_ended:,}"
            if self._longest_ended
            else f"none has ended, and one has lasted {self._lasted:,} decisions"
        )
        remedy = subject.terms(
            unity="Call EndEpisode (EndGroupEpisode for a group) when the task is won or lost, "
            "or set Max Step on the Agent, where 0 means no limit.",
            python="Return terminated or truncated from step(), or add "
            "gymnasium.wrappers.TimeLimit.",
        )
        return (
            f"'{subject.name}' has episodes that never end: {evidence}. Without ends there is no "
            f"mean reward to follow, and no best model to choose by it. {remedy}"
        )


@attrs.define
class _Streak:
    """Episodes in a row that have run out with nothing won, like the first of them."""

    since: int  # the step
    length: int
    reward: float
    episodes: int = 0
    exceptions_left: float = 0.0


class Stall:
    """Finds that episodes keep timing out with nothing won, while the score does not rise.

    Many healthy games always end that way. So these episodes must also all pay the same penalty,
    or little but the cost of time, or fall short of a prize that has ended earlier ones.

    Args:
        has_rivals: Whether it plays against others that learn. A draw is then what wins nothing.
    """

    topic = "the stall"
    is_dead_end = True

    def __init__(
        self,
        subject: Subject,
        trainer: TrainerView,
        history: ScoreHistory,
        has_rivals: Callable[[], bool],
    ) -> None:
        self._subject, self._trainer = subject, trainer
        self._history, self._has_rivals = history, has_rivals
        self._streak: _Streak | None = None
        self._prizes, self._prize_returns = 0, 0.0

    def look(self, rollout: Rollout) -> None:
        ended = rollout.episodes.get(self._subject.name)
        if not ended or not len(ended := ended[(ended.lengths > 0) & ended.ended_group]):
            return
        returns, has_rivals = ended.rewards + ended.group_rewards, self._has_rivals()
        last = np.abs(ended.last_rewards) if has_rivals else ended.last_rewards
        is_prize = last * ended.lengths > PRIZE_FACTOR * np.abs(returns - ended.last_rewards) + 1e-6
        wins = returns[is_prize & ~ended.truncated]  # Or it only happened to come last.
        self._prizes, self._prize_returns = (
            self._prizes + len(wins),
            self._prize_returns + wins.sum(),
        )

        if not (scored := ~ended.explored).any():
            return
        ended, returns, is_prize = ended[scored], returns[scored], is_prize[scored]
        streak = self._streak or _Streak(self._trainer.step, ended.lengths[-1], returns[-1])
        time_costs = _cost_of_time(rollout.trajectories.get(self._subject.name)) * ended.lengths
        is_poor = self._are_poor(returns, streak) | (
            np.abs(returns + time_costs) < STEADY_MARGIN * time_costs
        )
        is_idle = _have_run_out(ended, streak.length) & ~is_prize & is_poor
        streak.episodes += int(is_idle.sum())
        earned = streak.exceptions_left + is_idle.sum() / EPISODES_PER_EXCEPTION
        streak.exceptions_left = min(earned, EXCEPTIONS) - (~is_idle).sum()
        self._streak = streak if streak.exceptions_left >= 0 else None

    def finding(self, *, is_over: bool) -> str | None:
        subject, streak = self._subject, self._streak
        if not streak or streak.episodes < STALL_EPISODES:
            return None
        steps = self._trainer.step - streak.since
        if steps < subject.patience(STALL_STEPS) or self._is_rising(streak.since):
            return None
        return self._nobody_scores(steps) if self._has_rivals() else self._waits(steps, streak)

    def _are_poor(self, returns: np.ndarray, streak: _Streak) -> np.ndarray:
        is_same = np.abs(returns - streak.reward) <= SAME_RETURN * abs(streak.reward) + 1e-6
        has_prizes = self._prizes >= FEWEST_PRIZES
        if self._has_rivals():
            return has_prizes | (is_same & (streak.reward <= 0))
        falls_short = has_prizes & (returns * self._prizes < self._prize_returns)
        return falls_short | (is_same & (streak.reward < 0))

    def _is_rising(self, since: int) -> bool:
        history = self._history
        scores = [x for step, x in zip(history.steps, history.scores, strict=True) if step > since]
        # The first may hold episodes from before the streak.
        return len(scores) > 2 and scores[-1].is_clearly_above(scores[1], RISE_ERRORS)

    def _waits(self, steps: int, streak: _Streak) -> str:
        subject = self._subject
        remedy = subject.terms(
            unity="Pay a little for progress toward the goal with AddReward, make failing cost "
            "less than waiting until Max Step, or begin with an easier lesson",
            python="Pay a little for progress toward the goal, make failing cost less than "
            "waiting, or begin with an easier lesson",
        )
        return (
            f"'{subject.name}' waits out the clock: for {steps:,} steps its episodes have run into "
            f"the time limit with nothing won, at a reward of about {streak.reward:.3g}. {remedy}. "
            f"{self._ways_to_explore()}"
        )

    def _nobody_scores(self, steps: int) -> str:
        how = self._subject.terms(unity=" with AddReward", python="")
        return (
            f"Nobody scores in the games of '{self._subject.name}': for {steps:,} steps they have "
            "run into the time limit as draws, so the rating says nothing. Pay a little for what "
            f"leads to a point{how}, such as touching the ball, or begin with a lesson in which "
            f"scoring is easy. {self._ways_to_explore()}"
        )

    def _ways_to_explore(self) -> str:
        settings = self._subject.settings
        if settings.algorithm.searches_when_stuck:
            return "Its own search has found no way so far; demonstrations can show one."
        if settings.reward_signals.keys() & {"curiosity", "rnd"}:
            return "Demonstrations can show the way too."
        return "Demonstrations, or curiosity under reward_signals, can show the way too."


def _cost_of_time(table: Trajectories | None) -> float:
    """Returns the penalty that nearly every step pays, or 0."""
    if table is None:
        return 0.0
    costs = -table.rows.rewards[table.is_step]
    usual = float(np.median(costs))
    return usual if (np.abs(costs - usual) < STEADY_MARGIN * usual).mean() >= STEADY_SHARE else 0.0


def _have_run_out(ended: Episodes, length: int) -> np.ndarray:
    """Returns which episodes have ended at a time limit of `length` decisions."""
    is_timed = ended.truncated | (length >= SHORTEST_TIMER)
    # An episode may begin between two decisions, so one limit gives two lengths.
    return np.asarray(is_timed & (np.abs(ended.lengths - length) <= 1))


class Collapse:
    """Finds a score that has fallen over half of the way from its peak to its start, or to 0.

    Args:
        best_step: Gives the step of the best checkpoint, which is kept until there is a better one.
        go_back: Gives the command that resumes from the checkpoint of a step.
        has_rivals: Whether it plays against others that learn. A fall then says nothing.
        connections: The steps at which the game was connected to anew, as far as they are known.
        is_pretrained: It has a skill to lose, though no rise has been seen.
    """

    topic = "the collapse"
    is_dead_end = True

    def __init__(
        self,
        trainer: TrainerView,
        history: ScoreHistory,
        *,
        best_step: Callable[[], int | None],
        go_back: Callable[[int], str],
        has_rivals: Callable[[], bool],
        connections: list[int],
        is_pretrained: bool,
    ) -> None:
        self._trainer, self._history, self._connections = trainer, history, connections
        self._best_step, self._go_back, self._has_rivals = best_step, go_back, has_rivals
        self._is_pretrained = is_pretrained

    def look(self, rollout: Rollout) -> None:
        """Does nothing: the finding rests on the history."""

    def finding(self, *, is_over: bool) -> str | None:
        steps, scores = self._history.steps, self._history.scores
        if not scores or self._has_rivals():
            return None
        peak = max(reversed(range(len(scores))), key=lambda index: scores[index].mean)
        first = len(scores)  # of the present fall
        while first > peak + 1 and self._has_fallen(scores[first - 1], scores[peak]):
            first -= 1
        if len(scores) - first < (1 if is_over else SCORES_IN_A_ROW):
            return None
        return (
            f"'{self._trainer.name}' has collapsed, unless its game has become harder: its score "
            f"was {scores[peak].mean:.4g} at step {steps[peak]}, fell at step {steps[first]}, and "
            f"is {scores[-1].mean:.4g}. {self._remedy(steps[max(first - 2, 0)], steps[first])}"
        )

    def _remedy(self, before: int, fall: int) -> str:
        """Returns the advice for a fall that began between these two steps."""
        if any(before <= step < fall for step in self._connections):
            return (
                "It fell as the game connected anew. If you edited the game then, resume with "
                "--game-changed yes, which forgets the old game's steps and scores."
            )
        best = self._best_step()
        if best is not None and best < fall:
            return (
                f"The checkpoint of step {best} is its best, and is kept. To go back to it, lower "
                f"learning_rate, and resume with: {self._go_back(best)}"
            )
        return "No checkpoint is from before that, so start again with a lower learning_rate."

    def _has_fallen(self, score: Score, peak: Score) -> bool:
        start = self._history.start or peak
        size = max(abs(start.mean), abs(peak.mean))
        is_far = peak.mean - start.mean > LEAST_RISE * size
        has_risen = is_far and peak.is_clearly_above(start, RISE_ERRORS)
        is_pretrained = self._is_pretrained or not self._history.is_first_task
        had_skill = has_risen or (is_pretrained and peak.mean > 0)
        half_way = (peak.mean + min(start.mean, 0.0)) / 2
        return had_skill and score.mean < half_way and peak.is_clearly_above(score, STANDARD_ERRORS)
