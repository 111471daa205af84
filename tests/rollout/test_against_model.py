"""Holds the worker's tables against a plain model that keeps a list for each agent."""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.rollout import agent_table
from kerasrl.rollout.worker import Worker
from tests.rollout.graphs import make_request, make_team_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment

ALL = (True, True, True)


class Model:
    """The deterministic test graph acts with s = gain * value, and adds s to its memory."""

    def __init__(self, horizon, together):
        self.horizon, self.together = horizon, together
        self.recording = True
        self.serials = itertools.count()
        self.segments, self.episodes = [], []
        self.reset()

    def reset(self):
        self.agents, self.held, self.waiting = {}, defaultdict(list), []

    def set_recording(self, recording):
        if recording != self.recording:
            self.held.clear()
            for agent in self.agents.values():
                agent.rows = agent.rows[-1:] if agent in self.waiting else []
        self.recording = recording

    def observe(self, records, exchange, context):
        for record in records:
            if (
                record.end
                and record.agent not in self.agents
                and (record.reward or record.group_reward)
            ):
                self.begin(record, context)  # a walkover
        ends = [r for r in records if r.end and r.agent in self.agents]
        sizes = {a.group: len(self.members(a.group)) for a in self.agents.values()}
        ended = [self.agents.pop(record.agent) for record in ends]
        for agent, record in zip(ended, ends, strict=True):
            self.add_row(agent, record._replace(mask=ALL), exchange)
        for agent, record in zip(ended, ends, strict=True):
            is_last = not agent.group or not self.members(agent.group)
            mates = [
                (x, r) for x, r in zip(ended, ends, strict=True) if x.group == agent.group != 0
            ]
            mate, told = max(mates[::-1], key=lambda x: x[1].group_reward, default=(agent, record))
            missed = (told.group_reward - record.group_reward) * (
                mate.rewards[1] != agent.rewards[1]
            )
            last_reward = record.reward + record.group_reward + missed
            totals = agent.rewards[0], agent.rewards[1] + missed
            facts = record.end == "truncated", agent.group != 0, is_last, agent.context
            self.episodes.append((agent.steps, *totals, last_reward, *facts))
            self.close(agent, record.end, sizes[agent.group])
        self.release_empty_groups()
        due = {
            group
            for group, held in self.held.items()
            if ended
            and sum(len(p.rows) - 1 for p in held) >= self.horizon * max(p.size for p in held)
        }

        self.waiting = []
        for record in (r for r in records if not r.end):
            if record.agent in self.agents:
                self.add_row(self.agents[record.agent], record, exchange)
            else:
                agent = self.begin(record, context)
                self.add_row(agent, record._replace(reward=0, group_reward=0), exchange)
            self.agents[record.agent].group = record.group
            self.waiting.append(self.agents[record.agent])

        full = [agent for agent in self.agents.values() if len(agent.rows) > self.horizon]
        due &= {agent.group for agent in self.agents.values() if len(agent.rows) > 1}
        if self.together:
            due |= {agent.group for agent in full if agent.group}
        for agent in self.agents.values():
            if agent in full or agent.group in due:
                self.close(agent, None, 0)
        for group in due:
            self.release(group)

    def decide(self, gain, version):
        for agent in self.waiting:
            row = agent.rows[-1]
            row.action, row.choice, row.version = gain * row.value, row.mask.index(True), version
            agent.memory += row.action
        self.waiting = []

    def begin(self, record, context):
        agent = SimpleNamespace(rows=[], memory=0.0, steps=-1, rewards=(0, 0), group=record.group)
        agent.serial, agent.context = next(self.serials), context
        self.agents[record.agent] = agent
        return agent

    def members(self, group):
        return [agent for agent in self.agents.values() if agent.group == group]

    def add_row(self, agent, record, exchange):
        agent.steps += 1
        agent.rewards = agent.rewards[0] + record.reward, agent.rewards[1] + record.group_reward
        row = SimpleNamespace(**record._asdict(), memory=agent.memory, exchange=exchange)
        row.action = row.choice = 0
        agent.rows.append(row)

    def close(self, agent, end, size):
        segment = SimpleNamespace(rows=agent.rows, end=end, episode=agent.serial, size=size)
        segment.group, agent.rows = agent.group, agent.rows[-1:]
        if self.recording and (end or len(segment.rows) > 1):
            is_held = self.together and agent.group
            (self.held[agent.group] if is_held else self.segments).append(segment)

    def release(self, group):
        stretch = ("stretch", next(self.serials))
        for segment in self.held.pop(group, []):
            segment.group = stretch
            self.segments.append(segment)

    def release_empty_groups(self):
        for group in [group for group in self.held if not self.members(group)]:
            self.release(group)

    @property
    def finished_steps(self):
        return sum(len(segment.rows) - 1 for segment in self.segments)


def expected_rows(segment):
    earned = [(row.reward, row.group_reward) for row in segment.rows[1:]] + [(0, 0)]
    return [
        (r.value, list(r.mask), r.memory, r.action, r.choice, r.action, *rewards, r.exchange)
        for r, rewards in zip(segment.rows, earned, strict=True)
    ]


def delivered_rows(rows):
    columns = (
        rows.observations[0][:, 0],
        rows.action_masks,
        rows.memory[:, 1],
        rows.continuous_actions[:, 0],
        rows.discrete_actions[:, 0],
        rows.log_probs[:, 1],
        rows.rewards,
        rows.group_rewards,
        rows.exchanges,
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def random_script(rng, length):
    """Every observation is a different number, by which its segment can be found."""
    values = itertools.count(1)
    agents = rng.choice([1, 3, 6, 20])
    absence, ending = rng.choice([0, 0.4]), rng.choice([0.03, 0.3, 1])
    groups = [rng.choice([0, 1, 1, 2]) for _ in range(agents)]

    def record(agent, end=None):
        mask = rng.choice([ALL, ALL, (False, True, True), (False, False, True)])
        rewards = rng.randint(-2, 2), rng.choice([0, 0, 3])
        return Record(agent, next(values), rewards[0], end, groups[agent], rewards[1], mask)

    return [
        [
            record(agent, rng.choice(["terminated", "truncated"]))
            for agent in range(agents)
            if rng.random() < ending
        ]
        + [record(agent) for agent in range(agents) if rng.random() >= absence]
        for _ in range(length)
    ]


@pytest.mark.parametrize("together", [False, True])
@settings(max_examples=80)
@given(rng=st.randoms(use_true_random=True), horizon=st.sampled_from([1, 2, 5, 1000]))
def test_rollouts_match_a_plain_model(together, rng, horizon):
    script = random_script(rng, 50)
    worker, model = Worker(ScriptedEnvironment(script)), Model(horizon, together)
    request = make_request(
        {KEY: SPEC},
        memory_size=2,
        time_horizon=horizon,
        deterministic=True,
        keep_groups_together=together,
    )
    numbers = {"episodes": {}, "groups": {0: 0}}
    played = 0
    for version in itertools.count():
        if played == len(script):
            break
        gain, budget, limit = rng.randint(1, 3), rng.choice([1, 9, 99]), rng.choice([1, 9, 99])
        record, reset = rng.random() < 0.9, rng.random() < 0.05
        request = attrs.evolve(
            request,
            teams={KEY: make_team_request(SPEC, gain=gain, version=version, record=record)},
            step_budgets={KEY.behavior: budget},
            max_decisions=limit,
            resets=request.resets + reset,
            context=version,
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(agent_table, "SILENCE_CHECK_INTERVAL", 7)
            rollout = worker.collect(request)

        if reset:
            model.reset()
        model.set_recording(record)
        decisions, spent = 0, 0
        is_paused = played > 0 and not reset
        while True:
            if is_paused:
                decisions += len(model.waiting)
                spent += len(model.waiting) or 1
                model.decide(gain, version)
            if played == len(script):
                break
            model.observe(script[played], played + 1, version)
            played, is_paused = played + 1, True
            if spent >= limit or model.finished_steps >= budget:
                break
        model.release_empty_groups()

        assert worker.exchanges == played
        assert rollout.decisions.get(KEY, 0) == decisions
        check_episodes(rollout, model)
        check_segments(rollout, model, numbers)
        model.segments, model.episodes = [], []


def check_episodes(rollout, model):
    episodes = rollout.episodes.get(KEY.behavior)
    names = "lengths rewards group_rewards last_rewards truncated in_group ended_group contexts"
    columns = [getattr(episodes, name) for name in names.split()] if episodes else []
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == model.episodes


def check_segments(rollout, model, numbers):
    expected = {
        segment.rows[0].value: segment for segment in model.segments if len(segment.rows) > 1
    }
    if not expected:
        assert not rollout.trajectories
        return
    table = rollout.trajectories[KEY.behavior]
    oldest = min(row.version for segment in expected.values() for row in segment.rows[:-1])
    assert rollout.policy_versions == {KEY.behavior: oldest}

    rows, latest = delivered_rows(table.rows), {}
    for index, (first, final) in enumerate(zip(table.first_rows, table.final_rows, strict=True)):
        segment = expected.pop(rows[first][0])
        assert rows[first : final + 1] == expected_rows(segment)
        assert table.segments.terminated[index] == (segment.end == "terminated")
        assert table.segments.truncated[index] == (segment.end == "truncated")
        assert latest.get(segment.episode, 0) < rows[first][0]
        latest[segment.episode] = rows[first][0]
        for name, ours in ("episodes", segment.episode), ("groups", segment.group):
            theirs = getattr(table.segments, name)[index]
            assert numbers[name].setdefault(ours, theirs) == theirs
    assert not expected
    for mapping in numbers.values():
        assert len(set(mapping.values())) == len(mapping)
