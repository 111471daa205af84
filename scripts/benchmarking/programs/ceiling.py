"""Answers a game with constant actions, as fast as it asks. Takes the flags of `kerasrl train`."""

import argparse
import contextlib
import time
from collections.abc import Mapping

import numpy as np

from kerasrl.cli.flags import add_training_flags, settings_from_args
from kerasrl.data.specs import TeamKey
from kerasrl.envs.protocol import Actions, EnvRecipe, Exchange, Records
from kerasrl.rollout.pool import open_environment

_SECONDS = 5.0


class ConstantController:
    """Chooses zeros or, under a mask, each branch's first allowed choice."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def observe(self, exchange: Exchange) -> bool:
        self._deadline = self._deadline or time.perf_counter() + _SECONDS
        return time.perf_counter() < self._deadline

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        return {
            key: _constant_actions(records)
            for key, records in exchange.records.items()
            if len(records.agent_ids) > records.num_ended
        }


def _constant_actions(records: Records) -> Actions:
    spec, count = records.spec.actions, len(records.agent_ids) - records.num_ended
    discrete = np.zeros((count, len(spec.branches)), np.int32)
    if records.action_masks is not None:
        for branch, columns in enumerate(spec.branch_slices):
            discrete[:, branch] = records.action_masks[records.num_ended :, columns].argmax(axis=1)
    return Actions(np.zeros((count, spec.continuous_size), np.float32), discrete)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_training_flags(parser)
    settings = settings_from_args(parser.parse_args())
    recipe = EnvRecipe(
        settings=settings.env_settings,
        engine=settings.engine_settings,
        seed=settings.env_settings.seed,
    )
    with contextlib.closing(open_environment(recipe)) as environment:
        environment.run(ConstantController())


if __name__ == "__main__":
    main()
