"""Records a small run of each algorithm, how its bundles act, and its next update."""

import contextlib
import shutil
from unittest import mock

import attrs
import tomli_w

from relayrl_core import load_model, train
from tests.release import stored

NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
_PPO = {"n_steps": 16, "batch_size": 1024, "n_epochs": 3, "learning_rate": 0.01, "ent_coef": 0.01}
# The replay is smaller than the run, so it has wrapped around.
_REPLAY = {"train_freq": 4, "batch_size": 8, "learning_starts": 16, "buffer_size": 100, "learning_rate": 0.01}
_OFFLINE = {"batch_size": 8, "learning_rate": 0.01}
# A ReLU that is seldom active has so small a second moment that Adam magnifies the next update's random draws.
_SMOOTH = {"activation": "tanh"}
_USUAL = dict.fromkeys(("ppo", "ippo", "mappo"), _PPO) | {
    "sac": _REPLAY,
    "dqn": _REPLAY | {"target_update_interval": 8, "tau": 0.5},
    # Two gradient steps, so that an update also moves the delayed actor.
    "td3": _REPLAY | {"gradient_steps": 2, "tau": 0.1},
    "bc": _OFFLINE,
    "iql": _OFFLINE,
}


def task(name="Noise", **kwargs):
    provider = {"name": "pettingzoo"} if name in ("Team", "Duel") else {}
    return provider | {"id": f"tests.release.tasks:{name}", "kwargs": kwargs, "count": 2}


def example(name, env, **keys):
    return {"run": {"steps": 128, "seed": 1}, "env": env, "algorithm": {"name": name, **keys}}


def config(name, env, network=None, **keys):
    tables = example(name, env, **_USUAL[name] | keys, network={"hidden": [6, 5]} | (network or {}))
    if name in ("bc", "iql"):
        tables |= {"run": {"updates": 32, "seed": 1}, "data": {"path": "episodes"}}
    return tables


RUNS = {
    "ppo_masked": config("ppo", task(masked=True), **NORMALIZED),
    "ppo_continuous": config(
        "ppo",
        task(observation="nested", action="box"),
        {"layer_norm": True, "value_hidden": [4]},
        value_learning_rate=0.02,
        noise_correlation=0.5,
    ),
    "ppo_image": config(
        "ppo", task(observation="image", action="multi"), {"share_encoder": True}, learning_rate=0.001
    ),
    "ppo_lstm": config("ppo", task(masked=True), {"memory": "lstm", "memory_size": 4}, **NORMALIZED),
    "ppo_gru": config("ppo", task(action="hybrid"), {"memory": "gru", "memory_size": 4}),
    "ppo_self_play": config("ppo", task("Duel")) | {"self_play": {"snapshot_steps": 64}},
    "ippo": config("ippo", task("Team"), share_policies=False),
    "mappo": config("mappo", task("Team"), **NORMALIZED),
    "sac_hybrid_n_steps": config(
        "sac", task(action="hybrid"), {"layer_norm": True}, n_steps=3, ent_coef="auto_0.3", **NORMALIZED
    ),
    "sac_discrete_prioritized": config(
        "sac", task(observation="nested", masked=True), _SMOOTH, prioritized=True, n_quantiles=5
    ),
    "dqn_rainbow": config(
        "dqn", task(masked=True), double=True, dueling=True, n_quantiles=3, prioritized=True, n_steps=3
    ),
    # No random draw chooses the final goal, so the next update stores the same steps.
    "dqn_hindsight": config(
        "dqn", task("Goals"), buffer_size=40, her={"n_sampled_goal": 1, "goal_selection_strategy": "final"}
    ),
    "dqn_stacked_own_network": config(
        "dqn",
        task("Film"),
        {"encoder": "tests.release.networks:Corners", "encoder_kwargs": {"width": 4}},
        buffer_size=24,
    ),
    "td3": config("td3", task(action="box"), _SMOOTH, noise_correlation=0.5, normalize_observations=True),
    "bc": config("bc", task(masked=True)),
    "iql": config("iql", task(observation="nested", action="hybrid"), _SMOOTH),
}
RUNS["ppo_masked"]["run"] |= {"keep": 1, "checkpoint_steps": 64, "eval_steps": 64, "eval_episodes": 2}
RUNS["iql"]["run"]["updates"] = 16
# With the usual sample, other random draws would take up most of the tolerance of their next update.
_NOISY = ("td3", "iql", "dqn_hindsight")
EXAMPLE_RUNS = {
    "example_dqn": example(
        "dqn", task(), train_freq=4, gradient_steps=1, learning_starts=16, buffer_size=100, hidden=[6]
    ),
    "example_reinforce": example("reinforce", task(action="hybrid"), n_steps=16, hidden=[6]),
}


def _train(name, tables, run):
    if "data" not in tables:
        train(tables, run)
        return
    sinks = [{"name": "arrow", "directory": run / "episodes"}]
    train(config("ppo", tables["env"]) | {"run": {"steps": 64}, "sinks": sinks}, f"{name}_data")
    (run / "episodes" / ".relayrl.lock").unlink(missing_ok=True)
    with contextlib.chdir(run):
        train(tables, run)
    # A run stores its data's absolute path, which is another in every checkout.
    (run / "config.toml").write_text(tomli_w.dumps(stored.read_config(run) | {"data": tables["data"]}))


def _acting(bundle, env_table):
    model, env = load_model(bundle), stored.make_env(env_table)
    if hasattr(env, "parts"):
        env = env.parts[(model.metadata.meaning.agents or env.possible_agents)[0]]
    shown = [env.reset(seed=seed) for seed in range(6)]
    given = {"observations": [seen for seen, _ in shown], "masks": [i.get("action_mask") for _, i in shown]}
    return {"given": given, "behaviour": stored.behaviour(model, **given)}


def _next_batches(name, tables, run, learner):
    """What a resumed run would give its learner first."""
    if "data" in tables:
        return {}
    with mock.patch.object(type(learner), "learn", autospec=True, return_value=None) as learn:
        train(tables | {"run": {"steps": 256}}, shutil.copytree(run, name), resume=True)
    return {
        policy: attrs.asdict(batch, recurse=False, filter=lambda f, _: f.name not in ("spaces", "labels"))
        for policy, batch in learn.call_args_list[0].args[1].items()
    }


def record_runs(runs, target):
    for name, tables in runs.items():
        _train(name, tables, run := target / "runs" / name)
        (run / ".lock").unlink(missing_ok=True)
        rows = stored.WHOLE_REPLAY * (4 if name in _NOISY else 1)
        # A larger sample than the tests', so that only their own draws take from their tolerance.
        learner = stored.restored_learner(run, rows=4 * rows)
        batches = _next_batches(name, tables, run, learner)
        figures = {key: float(value) for key, value in stored.update(learner, batches).items()}
        arrays = stored.without_moments(learner.state().arrays)
        expected = {
            "acting": {key: _acting(path, tables["env"]) for key, path in stored.bundles(run).items()},
            "others": {key: _acting(path, tables["env"]) for key, path in stored.other_bundles(run).items()},
            "update": {"batches": batches, "figures": figures, "arrays": arrays, "rows": rows},
        }
        stored.save(target / "expected" / f"{name}.npz", expected)
