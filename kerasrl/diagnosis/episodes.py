"""Episodes that never end."""

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.checks import Subject

PATIENCE = 10_000  # decisions of one agent: twice a long Max Step, with a decision at every step
PATIENCE_FACTOR = 4  # times the longest episode that has ended
ENOUGH_AT_THE_END = 1000  # the usual time limit


class EndlessEpisodes:
    """None has ever ended, or all agents have learned to last, and nothing limits their time."""

    topic = "the endless episodes"

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._longest_ended = 0
        self._lasted = 0  # since an episode last ended

    def look(self, delivery: Delivery) -> None:
        name = self._subject.name
        # A walkover, such as Unity reports for an agent that is disabled, has a length of 0.
        if (ended := delivery.episodes.get(name)) and (longest := int(ended.lengths.max())):
            self._longest_ended, self._lasted = max(self._longest_ended, longest), 0
            return
        for key, episodes in delivery.under_way.items():
            if key.behavior == name and len(lengths := episodes.lengths[~episodes.truncated]):
                lasted = lengths.min() if self._longest_ended else lengths.max()
                self._lasted = max(self._lasted, int(lasted))

    def finding(self, *, is_over: bool) -> str | None:
        patience = max(PATIENCE, PATIENCE_FACTOR * self._longest_ended)
        if self._lasted <= (ENOUGH_AT_THE_END if is_over and not self._longest_ended else patience):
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
