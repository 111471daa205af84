"""A run that uses every trainer and signal, cloning, self-play and a curriculum."""

import numpy as np

from kerasrl.demos import DemoWriter
from tests.reliability.commands import behavior, toy
from tests.reliability.games import Toy

NAMES = ("Ppo", "Sac", "Poca", "Bc")

# Everything that a resume may forget, as Class or Class.attribute. New state must be saved, or
# be given a reason here.
NOT_SAVED = {
    # Of the process: its clocks, files, threads and compiled functions.
    *("Reports", "Timers", "StopRequest", "OpenRun", "CheckpointStore", "Publisher", "Executor"),
    *("TrainingStatus", "Saver._next_autosave", "Saver._next_best_export", "Saver._ever_saved"),
    *("MinibatchLoop", "BulkFunction", "ReplayWriter", "SavedRun", "SavedBehavior"),
    *("Trainer.first_step", "Run._saved", "Run._unfinished", "BehaviorRegistry._saved"),
    "WeightSources",
    # Worked out again from what is saved.
    *("Trainer._weights", "Trainer._normalizer", "Trainer._graph", "Trainer._passed"),
    *("Weights.version", "Rows.memory", "OfflineCloning.validation_loss"),
    "BehaviorPlan.spec",
    # Seen again in the first episodes or the first buffer.
    *("Scheduler._has_seen_an_end", "OutcomeTracker", "TeamValues.largest_group"),
    # Of episodes, a buffer and a summary that were under way.
    *("ConditionLog", "Scheduler.resets", "EpisodeCarry", "RunningReturns", "Statistics"),
    *("Scorer", "Scoreboard._can_play", "Record.policy", "TeamLedger"),
    *("PPO._buffer", "PPO._buffered", "PPO._unpadded_share", "BufferEstimates", "BufferSizeCheck"),
    # A resume looks at the game anew, which may have been mended or changed.
    *("Diagnosis", "GameWatch"),
}


def write_demonstration():
    game, rng = Toy(), np.random.default_rng(0)
    with DemoWriter.for_spaces("toy.demo", game.observation_space(0), game.action_space(0)) as demo:
        for _ in range(6):
            demo.begin_episode(rng.normal(size=3))
            for step in range(4):
                demo.add_step(rng.uniform(-1, 1, 2), rng.normal(size=3), 1.0, step == 3, False)


def configuration(**game):
    small = {"hidden_units": 4, "num_layers": 1, "normalize": True}
    gail = {"demo_path": "toy.demo", "use_actions": True, "network_settings": small}
    shared = {"max_steps": 10**6, "summary_freq": 100}
    cloning = {"demo_path": "toy.demo", "num_epoch": 1}
    ppo = behavior(
        reward_signals={
            "extrinsic": {},
            "curiosity": {"network_settings": small, "normalize_rewards": True},
            "rnd": {"network_settings": small, "normalize_rewards": True},
            "gail": {**gail, "use_vail": True},
            "novelty": {"import_path": "examples.reward_signal:Novelty"},
        },
        behavioral_cloning=cloning,
        self_play={"save_steps": 20, "team_change": 70, "swap_steps": 15, "window": 2},
        **shared,
    )
    ppo["hyperparameters"]["scale_rewards"] = True
    sac = behavior(
        trainer_type="sac",
        hyperparameters={
            "batch_size": 8,
            "buffer_size": 60,
            "buffer_init_steps": 10,
            "steps_per_update": 7,
            "reward_signal_steps_per_update": 11,
            "save_replay_buffer": True,
        },
        reward_signals={"extrinsic": {}, "gail": gail},
        behavioral_cloning=cloning,
        **shared,
    )
    bc = behavior(
        trainer_type="bc",
        hyperparameters={"batch_size": 8, "batches_per_epoch": 2},
        network_settings={**small, "memory": {"memory_size": 4, "sequence_length": 2}},
        demo_path="toy.demo",
        **shared,
    )
    behaviors = {"Ppo": ppo, "Sac": sac, "Poca": behavior(trainer_type="poca", **shared), "Bc": bc}
    agents = ["Ppo_0", "Ppo_1", "Sac_0", "Poca_0", "Poca_1", "Bc_0"]
    config = toy(behaviors, arrivals=dict.fromkeys(agents, 0), zero_sum=True, **game)
    config["env_settings"]["agents"] = {"Ppo_1": {"team": 1}, "Poca_*": {"group": 1}}
    criteria = {"measure": "reward", "behavior": "Sac", "min_lesson_length": 3}
    lessons = [
        {"name": "Easy", "value": 1, "completion_criteria": {**criteria, "threshold": 1}},
        {"name": "Hard", "value": 2, "completion_criteria": {**criteria, "threshold": 99}},
        {"name": "Last", "value": 3},
    ]
    return config | {"environment_parameters": {"wind": {"curriculum": lessons}}}
