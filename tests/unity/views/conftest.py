import threading

import pytest

from tests.player.launch import player_executable
from tests.unity.support import Game, free_port, listening_addresses, step, wait_until


class Editor:
    """Presses Play once the port is open, and then sends the given exchanges, whatever it gets."""

    def __init__(self, cleanup):
        self.port, self._cleanup = free_port(), cleanup

    def play(self, *requests):
        def press():
            wait_until(lambda: listening_addresses(self.port))
            self.game = Game(self.port)
            self._cleanup.callback(self.game.channel.close)
            self._replies = self.game.begin(*requests)

        self._presser = threading.Thread(target=press, daemon=True)
        self._presser.start()

    def open(self, make, opening, *exchanges, actions=(1, ()), **options):
        """An environment that has seen `opening`. Each exchange is agents by team, or bytes."""
        announced, requests = set(), []
        for teams in [*opening, *exchanges]:
            if not isinstance(teams, bytes):
                new = teams.keys() - announced
                announced |= new
                teams = step(teams, announce=new, actions=actions)
            requests.append(teams)
        self.play(*requests)
        env = make(base_port=self.port, **options)
        self._cleanup.callback(env.close)
        return env

    @property
    def replies(self):
        self._presser.join()
        return self._replies

    def last_actions(self, team):
        answers = self.replies[-1].unity_input.rl_input.agent_actions[team].value
        return [[*action.continuous_actions, *action.discrete_actions] for action in answers]


@pytest.fixture
def unity_editor(cleanup):
    return Editor(cleanup)


@pytest.fixture
def build(tmp_path, cleanup):
    """Opens one of the stand-in player's games."""

    def open_(make, game, *arguments, **options):
        env = make(player_executable(tmp_path), env_args=["--game", game, *arguments], **options)
        cleanup.callback(env.close)
        return env

    return open_
