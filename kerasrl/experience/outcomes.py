"""Decides who won each game between two sides, for ratings in self-play and in `compare`."""

import logging

import numpy as np

from kerasrl.experience.trajectories import Episodes

logger = logging.getLogger(__name__)

WON, DRAWN, LOST = 1.0, 0.5, 0.0
_GAMES_UNTIL_SAID = 50
_ROUNDING = 1e-5  # Rewards are summed in float32.


class Referee:
    """Goes by the sign of the last reward, as ML-Agents does, unless that does not tell who won.

    It does not tell in a game that pays the winner earlier, and ends on a time cost for all. Then
    the sides' returns differ mostly in games whose last rewards have the same sign, and the higher
    return wins.
    """

    def __init__(self) -> None:
        # The gaps between the sides' returns, summed over the games in which the last rewards
        self._told = 0.0  # differ in sign,
        self._untold = 0.0  # and do not.
        self._untold_games = 0
        self._has_said = False

    @property
    def goes_by_returns(self) -> bool:
        return self._untold > self._told

    def observe(self, own: Episodes, rivals: Episodes) -> None:
        """Takes the episodes that the two sides have ended in one worker."""
        signs, leads = _leads(own[own.ended_group], rivals)
        gaps = np.abs(np.nan_to_num(leads))
        self._told += float(gaps[signs != 0].sum())
        self._untold += float(gaps[signs == 0].sum())
        self._untold_games += np.count_nonzero(gaps[signs == 0])
        if self.goes_by_returns and self._untold_games >= _GAMES_UNTIL_SAID and not self._has_said:
            self._has_said = True
            logger.info(
                "The last reward does not tell who won: in the games that one side leads, it "
                "mostly has the same sign for both. So the higher return wins. To decide it "
                "yourself, pay the winner +1 and the loser -1 in the step that ends the episode."
            )

    def outcomes(self, own: Episodes, rivals: Episodes) -> np.ndarray:
        """[E] WON, DRAWN or LOST for each of `own`. NaN if it has not seen its game decided."""
        signs, leads = _leads(own, rivals)
        results = (np.sign(leads if self.goes_by_returns else signs) + 1) / 2
        return np.where(own.ended_group, results, np.nan)


def _leads(own: Episodes, rivals: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """[E] By how much each episode leads its rival: in the sign of its last reward, and in return.

    Without a rival, they are its own sign and NaN.
    """
    signs, leads = np.sign(own.last_rewards), np.full(len(own), np.nan)
    rivals = rivals[rivals.ended_group]
    rows, met = _pair(own, rivals)
    signs[rows] -= np.sign(rivals.last_rewards[met])
    ours, theirs = (
        (own.rewards + own.group_rewards)[rows],
        (rivals.rewards + rivals.group_rewards)[met],
    )
    leads[rows] = np.where(np.isclose(ours, theirs, _ROUNDING, 0), 0, ours - theirs)
    return signs, leads


def _pair(own: Episodes, rivals: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `own` that have a rival, and that rival's row.

    Unity does not tell who shares an area. Rivals end in the same exchange, and where several games
    do, the sides' agents are matched in the order of their ids.
    """
    rows, others = (np.lexsort((x.agents, x.last_exchanges)) for x in (own, rivals))
    rows = rows[own.ended_group[rows]]
    ends, their_ends = own.last_exchanges[rows], rivals.last_exchanges[others]
    first, their_first = ends.searchsorted(ends), their_ends.searchsorted(ends)
    count = ends.searchsorted(ends, "right") - first
    their_count = their_ends.searchsorted(ends, "right") - their_first
    places = their_first + (np.arange(len(rows)) - first) * their_count // count
    return rows[their_count > 0], others[places[their_count > 0]]
