from hypothesis import given
from hypothesis import strategies as st

from kerasrl.data.teams import NOBODY, find_teammates
from tests.data.tables import ENDS, Segment, make_table, with_rows

MEMBERS = st.lists(
    st.builds(
        Segment,
        st.integers(1, 5),
        ENDS,
        group=st.sampled_from([0, 5, 5, 5, 2**40]),
        began=st.integers(0, 5),
        pace=st.sampled_from([1, 1, 2]),
    ),
    min_size=1,
    max_size=6,
)


def replay_the_game(segments):
    """Each row's teammates, from playing the exchanges through: ends first, then decisions."""
    latest, teammates = {}, {}

    def look(agent):
        group = segments[agent].group
        return {row for x, row in latest.items() if x != agent and 0 != group == segments[x].group}

    for now in range(20):
        ends, decisions = {}, {}
        for agent, (segment, rows) in enumerate(with_rows(segments)):
            for t, row in enumerate(rows):
                if segment.began + t * segment.pace == now:
                    is_end = t == segment.length and segment.end != "horizon"
                    (ends if is_end else decisions)[agent] = row
        latest |= {agent: row for agent, row in (ends | decisions).items() if agent in latest}
        for agent in ends:
            if segments[agent].end == "terminated":
                del latest[agent]
        teammates |= {row: look(agent) for agent, row in ends.items()}
        latest = {agent: row for agent, row in (latest | decisions).items() if agent not in ends}
        teammates |= {row: look(agent) for agent, row in decisions.items()}
    return [teammates[row] for row in sorted(teammates)]


@given(MEMBERS)
def test_teammates_are_those_of_the_group_who_are_playing(segments):
    expected = replay_the_game(segments)
    found = find_teammates(make_table(segments))
    assert [sorted(row[row != NOBODY]) for row in found] == list(map(sorted, expected))
    assert found.shape[1] == max(map(len, expected))
