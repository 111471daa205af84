"""What to write in the place of the settings of Stable-Baselines3 and its Zoo."""

_BEHAVIOR = "behaviors.<name>"
_HYPER = f"{_BEHAVIOR}.hyperparameters"
_NETWORK = f"{_BEHAVIOR}.network_settings"
_NO_SUCH = "There is no such setting here. Remove it."
_PACE = f"Ours is {_HYPER}.steps_per_update: train_freq × n_envs / gradient_steps."
_SIZE = f"Ours are {_NETWORK}.hidden_units and num_layers."

SB3_NAMES = {
    "n_steps": f"Ours is {_HYPER}.buffer_size, which counts all copies: n_steps × n_envs.",
    "n_epochs": f"Ours is {_HYPER}.num_epoch.",
    "ent_coef": f"Ours is {_HYPER}.beta, or init_entcoef for SAC.",
    "gae_lambda": f"Ours is {_HYPER}.lambd.",
    "clip_range": f"Ours is {_HYPER}.epsilon.",
    "learning_starts": f"Ours is {_HYPER}.buffer_init_steps.",
    "train_freq": _PACE,
    "gradient_steps": _PACE,
    "total_timesteps": f"Ours is {_BEHAVIOR}.max_steps.",
    "n_timesteps": f"Ours is {_BEHAVIOR}.max_steps.",
    "log_interval": f"Ours is {_BEHAVIOR}.summary_freq, in steps.",
    "save_freq": f"Ours is {_BEHAVIOR}.checkpoint_interval.",
    "eval_freq": "Ours is evaluation.interval, which counts all copies: eval_freq × n_envs.",
    "n_eval_episodes": "Ours is evaluation.episodes.",
    "n_envs": "Ours is env_settings.num_areas, or num_envs for separate processes.",
    "env_wrapper": "Ours is env_settings.wrappers.",
    "frame_stack": "Add gymnasium.wrappers:FrameStackObservation to env_settings.wrappers.",
    "tensorboard_log": "Curves are always written, under checkpoint_settings.results_dir.",
    "policy": "The network follows from the observations. Remove it.",
    "policy_kwargs": f"Ours is {_NETWORK}.",
    "net_arch": _SIZE,
    "activation_fn": f"Ours is {_NETWORK}.activation.",
    "log_std_init": f"Ours is {_NETWORK}.initial_log_std.",
    "ortho_init": f"Ours is {_NETWORK}.initialization: orthogonal.",
    "lstm_hidden_size": f"Ours is {_NETWORK}.memory.memory_size, which is twice that.",
    "norm_obs": f"Ours is {_NETWORK}.normalize.",
    "norm_reward": f"Ours is {_HYPER}.scale_rewards.",
    "vf_coef": "The value loss always has a weight of 0.5. Remove it.",
    "normalize_advantage": "Advantages are always normalized. Remove it.",
    **dict.fromkeys(("clip_range_vf", "use_sde", "sde_sample_freq", "action_noise"), _NO_SUCH),
    **dict.fromkeys(("target_entropy", "target_update_interval"), _NO_SUCH),
}
