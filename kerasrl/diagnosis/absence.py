"""Behaviors that the run needs, and the game does not show."""

from collections.abc import Callable, Collection, Mapping

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.checks import FEWEST_STEPS, Progress
from kerasrl.spaces.specs import TeamKey

PATIENCE = 5000  # decisions of others, from which nobody learned
PATIENCE_FACTOR = 4  # times the longest wait from which it has come back


class Absence:
    """The run plays on only for behaviors that have stopped asking for decisions.

    While another still learns, a behavior may rest as long as it likes.

    Args:
        learns_from: Whether a team's play is learned from at present.
    """

    topic = "the absence"

    def __init__(
        self, trainer: Progress, *, learns_from: Callable[[TeamKey], bool], is_unity: bool
    ) -> None:
        self._trainer, self._learns_from, self._is_unity = trainer, learns_from, is_unity
        self._waited = self._longest_wait = 0

    def look(self, delivery: Delivery) -> None:
        if any(key.behavior == self._trainer.name for key in delivery.decisions):
            self._longest_wait, self._waited = max(self._longest_wait, self._waited), 0
        elif not any(map(self._learns_from, delivery.decisions)):
            self._waited += sum(delivery.decisions.values())

    def finding(self, *, is_over: bool) -> str | None:
        trainer = self._trainer
        if self._waited < max(PATIENCE, PATIENCE_FACTOR * self._longest_wait):
            return None
        remedy = (
            "Enable an agent with that Behavior Name again"
            if self._is_unity
            else "Bring one of its agents back into env.agents"
        )
        return (
            f"The run is waiting for '{trainer.name}', which stands at step {trainer.step} of "
            f"{trainer.settings.max_steps}, and has asked for no decision while others made "
            f"{self._waited:,}. {remedy}, or press Ctrl-C, which saves and exports every behavior."
        )


def never_appeared(
    expected: Collection[str], shown: Mapping[str, int], listed: Collection[str]
) -> dict[str, str]:
    """By behavior, for the end of a Unity run.

    A file that lists more behaviors than the game has serves several games. If the game has one
    that is not listed, a name is misspelt, and the registry has said so.

    Args:
        shown: The decisions of each behavior that has appeared.
    """
    absent, decisions = sorted(set(expected) - shown.keys()), sum(shown.values())
    if len(absent) > len(shown) or decisions < FEWEST_STEPS or not shown.keys() <= set(listed):
        return {}
    return {
        name: f"'{name}' is in the configuration, but never asked for a decision, while others "
        f"made {decisions:,}. If it belongs to this scene, give its agents a Decision Requester "
        "or call RequestDecision, and set their Behavior Type to Default."
        for name in absent
    }
