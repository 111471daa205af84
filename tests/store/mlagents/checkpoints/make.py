"""Writes the tiny checkpoints beside it. Run it with a Python that has ML-Agents 1.1.0.

Weights are random. Adam has taken one step of size 0, with each weight as its own gradient, so a
moment shows which weight it belongs to. "Answers" holds what PyTorch made of `INPUTS`.
"""

from pathlib import Path

import numpy as np
import torch
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.buffer import AgentBuffer, BufferKey
from mlagents.trainers.settings import GAILSettings, NetworkSettings, TrainerSettings
from mlagents.trainers.torch_entities.agent_action import AgentAction
from mlagents.trainers.torch_entities.components.reward_providers import gail_reward_provider
from mlagents.trainers.trajectory import ObsUtil
from mlagents_envs import base_env

SENSOR = base_env.ObservationSpec(
    (3,), (base_env.DimensionProperty.NONE,), base_env.ObservationType.DEFAULT, "vector"
)
SPEC = base_env.BehaviorSpec([SENSOR], base_env.ActionSpec(2, (3,)))
SMALL = {"hidden_units": 4, "num_layers": 1}
NETWORK = {"hidden_units": 8, "normalize": True}
MEMORY = NETWORK | {"memory": {"memory_size": 4, "sequence_length": 2}}
SIGNALS = {"extrinsic": {}} | {x: {"network_settings": SMALL} for x in ("curiosity", "rnd")}
SETTINGS = {
    "ppo": {"trainer_type": "ppo", "network_settings": MEMORY, "reward_signals": SIGNALS},
    "shared": {
        "trainer_type": "ppo",
        "network_settings": NETWORK,
        "hyperparameters": {"shared_critic": True},
    },
    "poca": {"trainer_type": "poca", "network_settings": MEMORY},
    "sac": {"trainer_type": "sac", "network_settings": NETWORK},
}
INPUTS = {
    "now": torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.5]]),
    "other": torch.tensor([[-0.5, 1.0, 0.0], [2.0, -2.0, 1.0]]),
    "continuous": torch.tensor([[0.5, -0.25], [0.0, 0.75]]),
    "discrete": torch.tensor([[2], [0]]),
}


def main():
    trainers, _ = register_trainer_plugins()
    for name, given in SETTINGS.items():
        torch.manual_seed(0)
        settings = TrainerSettings.structure(given, TrainerSettings)
        trainer = trainers[settings.trainer_type]("A", 1, settings, True, False, 0, "unused")
        trainer.policy = trainer.create_policy(None, SPEC)
        trainer.policy.set_step(1000)
        optimizer = trainer.create_optimizer()
        modules = trainer.policy.get_modules() | optimizer.get_modules()
        if name == "ppo":
            gail = GAILSettings(
                demo_path="",
                use_vail=True,
                use_actions=True,
                network_settings=NetworkSettings(normalize=True, **SMALL),
            )
            modules["Module:GAIL"] = gail_reward_provider.DiscriminatorNetwork(SPEC, gail)
        pretend_trained(modules.values())
        saved = {key: module.state_dict() for key, module in modules.items()}
        with torch.no_grad():
            saved["Answers"] = INPUTS | answers(name, optimizer, modules)
        torch.save(saved, Path(__file__).with_name(f"{name}.pt"))


def pretend_trained(modules):
    for network in (x for x in modules if isinstance(x, torch.nn.Module)):
        for key, value in network.named_parameters():
            if value.requires_grad:
                value.data.normal_(0, value.shape[-1] ** -0.5)
            elif key.endswith("max_agents"):
                value.data.fill_(3)
        for key, value in network.named_buffers():
            value.fill_({"steps": 1000, "mean": 0.5, "variance": 4001}[key.rpartition("_")[2]])
    for adam in (x for x in modules if isinstance(x, torch.optim.Adam)):
        (group,) = adam.param_groups
        group["lr"] = 0.0
        for value in group["params"]:
            value.grad = value.data.clone() if value.requires_grad else None
        adam.step()


def answers(name, optimizer, modules):
    now, other, continuous, discrete = INPUTS.values()
    if name == "sac":
        twins = optimizer.q_network([now], continuous)
        return {"q1": twins[0]["extrinsic"], "q2": twins[1]["extrinsic"]}
    critic = optimizer.critic
    blank = torch.zeros(1, 2, critic.memory_size) if critic.memory_size else None
    if name == "poca":
        teammates = [[other]], [AgentAction(continuous, [discrete[:, 0]])]
        return {
            "value": critic.critic_pass([[now], [other]], blank)[0]["extrinsic"],
            "baseline": critic.baseline([now], teammates, blank)[0]["extrinsic"],
        }
    found = {"value": critic.critic_pass([now], blank)[0]["extrinsic"]}
    if name == "ppo":
        batch = AgentBuffer()
        for key, column in {
            ObsUtil.get_name_at(0): now,
            ObsUtil.get_name_at_next(0): other,
            BufferKey.CONTINUOUS_ACTION: continuous,
            BufferKey.DISCRETE_ACTION: discrete,
            BufferKey.DONE: torch.zeros(2),
            BufferKey.MASKS: torch.ones(2),
        }.items():
            batch[key].extend(np.asarray(column))
        curiosity = modules["Module:Curiosity"]
        found["curiosity"] = curiosity.compute_reward(batch)
        found["inverse_loss"] = curiosity.compute_inverse_loss(batch)
        found["gail"] = modules["Module:GAIL"].compute_estimate(batch)[0][:, 0]
        found["rnd"] = torch.tensor(optimizer.reward_signals["rnd"].evaluate(batch))
    return found


if __name__ == "__main__":
    main()
