import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.experience.teams import NOBODY, find_teammates, follow_survivors, team_rewards
from tests.experience.tables import ENDS, Piece, make_table, with_rows

MEMBERS = st.lists(
    st.builds(
        Piece,
        st.integers(1, 5),
        ENDS,
        group=st.sampled_from([0, 5, 5, 5, 2**40]),
        began=st.integers(0, 5),
        pace=st.sampled_from([1, 1, 2]),
    ),
    min_size=1,
    max_size=6,
)


def replay_the_game(pieces):
    """Each row's teammates, from playing the exchanges through: ends first, then decisions."""
    latest, teammates = {}, {}

    def look(agent):
        group = pieces[agent].group
        return {row for x, row in latest.items() if x != agent and 0 != group == pieces[x].group}

    for now in range(20):
        ends, decisions = {}, {}
        for agent, (piece, rows) in enumerate(with_rows(pieces)):
            for t, row in enumerate(rows):
                if piece.began + t * piece.pace == now:
                    is_end = t == piece.length and piece.end != "horizon"
                    (ends if is_end else decisions)[agent] = row
        latest |= {agent: row for agent, row in (ends | decisions).items() if agent in latest}
        for agent in ends:
            if pieces[agent].end == "terminated":
                del latest[agent]
        teammates |= {row: look(agent) for agent, row in ends.items()}
        latest = {agent: row for agent, row in (latest | decisions).items() if agent not in ends}
        teammates |= {row: look(agent) for agent, row in decisions.items()}
    return [teammates[row] for row in sorted(teammates)]


@given(MEMBERS)
def test_teammates_are_those_of_the_group_who_are_playing(pieces):
    expected = replay_the_game(pieces)
    found = find_teammates(make_table(pieces))
    assert [sorted(row[row != NOBODY]) for row in found] == list(map(sorted, expected))
    assert found.shape[1] == max(map(len, expected))


@given(MEMBERS)
def test_a_step_earns_the_group_reward_once_and_everyones_own(pieces):
    table = make_table(pieces)
    own, shared = table.rows.rewards, table.rows.group_rewards
    rewards = team_rewards(table, find_teammates(table))
    for row, mates in enumerate(replay_the_game(pieces)):
        everyone = [row, *mates]
        group = max(shared[everyone], key=abs) if table.terminates[row] else shared[row]
        np.testing.assert_allclose(rewards[row], own[everyone].sum() + group, atol=1e-5)


@given(MEMBERS)
def test_the_story_goes_on_with_a_survivor_if_there_is_one(pieces):
    table = make_table(pieces)
    mates = replay_the_game(pieces)
    finals = {rows[-1] for _, rows in with_rows(pieces)}
    deaths = {rows[-2] for piece, rows in with_rows(pieces) if piece.end == "terminated"}

    next_rows, goes_on = follow_survivors(table, find_teammates(table))

    for row in set(range(len(mates))) - finals:
        heirs = mates[row] - deaths if row in deaths else {row}
        assert goes_on[row] == bool(heirs)
        if heirs:
            assert next_rows[row] in {x if x in finals else x + 1 for x in heirs}
