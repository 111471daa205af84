"""Puts a learner together from a behavior's settings."""

from kerasrl.learners.cloning import Cloning
from kerasrl.learners.off_policy import OffPolicy
from kerasrl.learners.offline import OfflineCloning
from kerasrl.learners.poca import TeamValues
from kerasrl.learners.ppo import PPO
from kerasrl.learners.protocol import Learner, Setup
from kerasrl.learners.values import OnPolicyCritic, StateValues
from kerasrl.rewards.streams import RewardStreams
from kerasrl.settings import BCSettings, PPOSettings, SACSettings


def make_learner(setup: Setup) -> Learner:
    behavior, settings = setup.settings, setup.settings.hyperparameters
    if isinstance(settings, BCSettings):
        return OfflineCloning(setup, settings, str(behavior.demo_path))

    streams = RewardStreams(
        behavior.reward_signals,
        setup.policy,
        setup.load_expert,
        setup.statistics,
        scale_extrinsic=isinstance(settings, PPOSettings) and settings.scale_rewards,
        seed=setup.next_seed(),
    )
    cloning = Cloning(setup, behavior.behavioral_cloning) if behavior.behavioral_cloning else None
    if isinstance(settings, SACSettings):
        return OffPolicy(setup, settings, streams, cloning)

    critic: OnPolicyCritic
    if behavior.trainer_type == "poca":
        critic = TeamValues(setup, streams, lambd=settings.lambd)
    else:
        critic = StateValues(setup, streams, lambd=settings.lambd, shared=settings.shared_critic)
    return PPO(setup, settings, streams, critic, cloning)
