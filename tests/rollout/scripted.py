"""An environment that plays back a list of exchanges."""

from typing import NamedTuple

import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.envs.protocol import Exchange, Records

KEY = TeamKey("Walker")
SPEC = BehaviorSpec((SensorSpec("eyes", (1,)),), ActionSpec(continuous_size=1, branches=(3,)))


class Record(NamedTuple):
    agent: int
    value: float = 0.0
    reward: float = 0.0
    end: str | None = None  # "terminated" or "truncated"
    group: int = 0
    group_reward: float = 0.0
    mask: tuple[bool, ...] = (True, True, True)


def make_records(records):
    """Optional columns are left out when they would say nothing, as a real game does."""
    records = sorted(records, key=lambda record: record.end is None)

    def column(name, dtype):
        return np.array([getattr(record, name) for record in records], dtype)

    masks, groups = column("mask", bool), column("group", np.int64)
    group_rewards = column("group_reward", np.float32)
    return Records(
        spec=SPEC,
        num_ended=sum(record.end is not None for record in records),
        agent_ids=column("agent", np.int64),
        observations=(column("value", np.float32)[:, None],),
        rewards=column("reward", np.float32),
        truncated=np.array([record.end == "truncated" for record in records if record.end], bool),
        action_masks=None if masks.all() else masks,
        group_ids=groups if groups.any() else None,
        group_rewards=group_rewards if group_rewards.any() else None,
    )


class ScriptedEnvironment:
    """Each entry is an Exchange or a list of KEY's records. `run` returns when they run out."""

    def __init__(self, script):
        self.script = iter(script)
        self.answers = []
        self.parameters = []
        self.paused = None

    def run(self, controller):
        if self.paused is not None:
            self.answers.append(controller.decide(self.paused))
            self.paused = None
        for entry in self.script:
            if not isinstance(entry, Exchange):
                entry = Exchange({KEY: make_records(entry)} if entry else {})
            if not controller.observe(entry):
                self.paused = entry
                return
            self.answers.append(controller.decide(entry))

    def set_parameters(self, parameters):
        self.parameters.append(parameters)

    def reset(self):
        self.paused = None

    def interrupt(self):
        pass
