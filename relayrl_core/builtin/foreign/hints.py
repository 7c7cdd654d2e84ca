"""What to write in place of a key from Stable-Baselines3, RL Zoo, RLlib or CleanRL."""

from collections.abc import Collection

# Our keys, and other libraries' names for them. A hint is given only if the config's plugins have the key.
_NAMES = {
    "run.steps": "total_timesteps n_timesteps timesteps timesteps_total total_steps",
    "run.out": "log_dir logdir log_folder save_path output_dir storage_path local_dir",
    "run.checkpoint_steps": "save_freq checkpoint_freq checkpoint_frequency",
    "run.eval_steps": "eval_freq evaluation_interval",
    "run.eval_episodes": "n_eval_episodes evaluation_duration",
    "run.device": "cuda use_gpu num_gpus num_gpus_per_learner",
    "run.threads": "num_threads n_threads",
    "env.id": "env_id env_name gym_id",
    "env.count": "n_envs num_envs num_envs_per_worker num_envs_per_env_runner copies",
    "env.workers": "vec_env vec_env_cls vec_env_class n_workers remote_worker_envs",
    "env.kwargs": "env_kwargs env_config",
    "env.wrappers": "env_wrapper wrapper wrapper_class",
    "algorithm.learning_rate": "lr lr_schedule actor_lr policy_lr",
    "algorithm.value_learning_rate": "critic_lr vf_lr",
    "algorithm.gamma": "discount discount_factor",
    "algorithm.gae_lambda": "lambda lambda_ lam",
    "algorithm.clip_range": "clip_param clip_coef clip_ratio cliprange",
    "algorithm.clip_range_vf": "vf_clip_param clip_vloss",
    "algorithm.n_epochs": "num_sgd_iter num_epochs update_epochs epochs noptepochs",
    "algorithm.batch_size": "sgd_minibatch_size minibatch_size",
    "algorithm.ent_coef": "entropy_coeff entropy_coef alpha initial_alpha autotune",
    "algorithm.vf_coef": "vf_loss_coeff value_coef",
    "algorithm.max_grad_norm": "grad_clip",
    "algorithm.normalize_advantage": "norm_adv",
    "algorithm.normalize_observations": "normalize norm_obs normalize_obs vec_normalize observation_filter",
    "algorithm.normalize_rewards": "normalize norm_reward normalize_reward vec_normalize",
    "algorithm.clip_rewards": "clip_reward reward_clip reward_clipping",
    "eval.stop_at": "reward_threshold stop_reward",
    "eval.deterministic": "deterministic_eval",
    "env.metrics": "info_keywords monitor_kwargs",
    "algorithm.buffer_size": "replay_buffer_config replay_buffer_size capacity",
    "algorithm.learning_starts": "num_steps_sampled_before_learning_starts",
    "algorithm.target_update_interval": "target_network_update_freq target_network_frequency",
    "algorithm.prioritized": "prioritized_replay",
    "algorithm.n_steps": "n_step",
    "algorithm.double": "double_q",
    "algorithm.noise_std": "action_noise exploration_noise",
    "algorithm.noise_correlation": "use_sde sde_sample_freq use_sde_at_warmup",
    "algorithm.her": "replay_buffer_class replay_buffer_kwargs",
    "algorithm.network.memory": "use_lstm",
    "algorithm.network.memory_size": "lstm_hidden_size lstm_cell_size",
    "algorithm.network.share_encoder": "share_features_extractor",
    "algorithm.network.hidden": "net_arch fcnet_hiddens hidden_sizes",
    "algorithm.network.activation": "activation_fn fcnet_activation",
    "algorithm.network.encoder": "features_extractor_class custom_model",
    "algorithm.network.encoder_kwargs": "features_extractor_kwargs custom_model_config",
}
_WRAP = 'Add [[env.wrappers]] with name = "gymnasium.wrappers:{}" and kwargs = {{ {} }}.'
_ADVICE = {
    "policy policy_type": "Remove it: the network is chosen from the observation space.",
    "policy_kwargs algorithm.model model_config": "Describe the network in [algorithm.network], such as "
    "hidden = [64, 64].",
    "frame_stack n_stack": _WRAP.format("FrameStackObservation", "stack_size = 4"),
    "env.max_episode_steps time_limit horizon": _WRAP.format("TimeLimit", "max_episode_steps = 500"),
    "env.render_mode": "Put it in env.kwargs. To record an episode, use relayrl eval --video.",
    "num_workers num_env_runners num_rollout_workers": "Write collectors.count for processes that act and "
    "step, or env.workers for processes that only step.",
    "tensorboard_log": 'Add [[monitors]] with name = "tensorboard".',
    "anneal_lr": "Write a schedule, such as algorithm.learning_rate = { start = 3e-4, end = 0.0 }.",
    "train_batch_size train_batch_size_per_learner num_minibatches nminibatches num_steps "
    "rollout_fragment_length": "A minibatch has algorithm.batch_size steps. Between updates each copy takes "
    "algorithm.n_steps in PPO, and algorithm.train_freq in SAC.",
    "verbose progress_bar log_interval stats_window_size framework optimize_memory_usage kl_coeff kl_target "
    "use_gae clip_obs": "Remove it: there is no such setting.",
}


def hint(key: str, known: Collection[str]) -> str | None:
    """`key` is unknown, and `known` are the config's own keys. Both are whole, such as "env.count"."""
    name = key.rpartition(".")[2]
    meant = [ours for ours, theirs in _NAMES.items() if name in theirs.split()]
    if present := [ours for ours in meant if ours in known]:
        return f"Here it is {' and '.join(present)}."
    for keys, advice in _ADVICE.items():
        if key in keys.split() or (name in keys.split() and not any(k.endswith(f".{name}") for k in known)):
            return advice
    if meant:
        return f"Remove it: it would be {meant[0]}, which this {meant[0].partition('.')[0]} does not have."
    return None
