import numpy as np
import onnx
import pytest
from gymnasium import spaces as gym
from hypothesis import given, strategies as st

from relayrl_algo_ppo.sharing import check_names, group_agents
from relayrl_core import Agent, ConfigError, ModelError, Spaces, Task, evaluate, load_model, train
from tests.teams import Guess

QUICK = {"n_steps": 16, "batch_size": 64, "n_epochs": 4, "learning_rate": 0.01, "network": {"hidden": [16]}}
SMALL, LARGE = (Spaces(gym.Discrete(n), gym.Discrete(2)) for n in (2, 3))


def config(name, steps=1024, *, env="Guess", kwargs=None, run=None, **algorithm):
    return {
        "run": {"steps": steps, **(run or {})},
        "env": {"name": "pettingzoo", "id": f"tests.teams:{env}", "count": 4, "kwargs": kwargs or {}},
        "algorithm": {"name": name, **QUICK, **algorithm},
    }


@pytest.mark.slow
def test_mappos_critic_uses_the_state_and_its_exported_actor_cannot(tmp_path):
    # Only the state shows the coin, and what the coin is worth depends on who asks.
    hidden = {"shown": False, "bonus": 4.0}
    mappo, ippo = (train(config(name, 2048, kwargs=hidden), tmp_path / name) for name in ("mappo", "ippo"))
    # The bonus has variance 4 and the guess at most 1/4.
    assert mappo.metrics["explained_variance"] > 0.85
    assert ippo.metrics["explained_variance"] < 0.1

    graph = onnx.load(mappo.model / "model.onnx").graph
    ports = [(port.name, [d.dim_value for d in port.type.tensor_type.shape.dim[1:]]) for port in graph.input]
    assert ports == [("input", [1])]
    guessed = evaluate(mappo.model, 400, env=lambda: Guess(shown=False))
    assert guessed.mean_return == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "autograd"), [("ippo", False), ("mappo", False), ("mappo", True)])
def test_separate_policies_learn_and_are_ordinary_bundles(tmp_path, name, autograd):
    result = train(config(name, share_policies=False, network={"autograd": autograd}), tmp_path)
    assert evaluate(result.model, 20).mean_return == 1
    for agent in ("player_0", "player_1"):
        model = load_model(result.model / agent)
        assert (model.metadata.meaning.agents, model.act([-1]), model.act([1])) == ((agent,), 0, 1)


def test_agents_share_by_their_spaces_unless_the_config_says_otherwise():
    task = Task({"scout_0": SMALL, "scout_1": SMALL, "scout_2": SMALL, "base": LARGE})
    assert group_agents(task, True, {}) == {"scout": ["scout_0", "scout_1", "scout_2"], "base": ["base"]}
    assert group_agents(task, False, {}) == {agent: [agent] for agent in task.agents}
    assert group_agents(task, True, {"scout_1": "scout"}) == {
        "scout": ["scout_1"],
        "scout-2": ["scout_0", "scout_2"],
        "base": ["base"],
    }
    with pytest.raises(ConfigError, match="equal spaces"):
        group_agents(task, True, {"scout_0": "all", "base": "all"})
    with pytest.raises(ConfigError, match="names scout_9"):
        group_agents(task, True, {"scout_9": "lost"})


@given(
    st.lists(
        st.text("aA./\\_- é1", max_size=3) | st.sampled_from(["NUL", "x" * 300]), min_size=2, unique=True
    )
)
def test_any_agents_get_distinct_and_safe_folder_names(agents):
    groups = group_agents(Task(dict.fromkeys(agents, SMALL)), False, {})
    assert len({name.lower() for name in groups}) == len(agents)
    assert all(name.isascii() and name.replace("-", "").replace("_", "").isalnum() for name in groups)
    assert all(len(name) < 80 and name != "NUL" for name in groups)


@pytest.mark.parametrize("names", [["../up"], [""], ["con"], ["red", "Red"]])
def test_a_policy_name_that_is_no_safe_folder_is_refused(names):
    with pytest.raises(ValueError, match=r"folder|case"):
        check_names(None, None, dict(enumerate(names)))


@pytest.mark.slow
def test_resuming_restores_every_policy_and_keeps_earlier_ones(tmp_path):
    settings = {"share_policies": False, "normalize_rewards": True, "run": {"keep": 1}}
    first = train(config("mappo", kwargs={"bonus": 4.0}, **settings), tmp_path)
    # Nothing is learned now, so a good critic and good actors can only have been restored.
    frozen = config("mappo", 1088, kwargs={"bonus": 4.0}, learning_rate=0, **settings)
    second = train(frozen, tmp_path, resume=True)
    assert second.updates == first.updates + 1
    assert second.metrics["explained_variance"] > 0.9
    assert evaluate(second.model, 20).mean_return == 3
    assert evaluate(tmp_path / "earlier" / "000000001024", 20).mean_return == 3
    with pytest.raises(ConfigError, match="share_policies"):
        train(config("mappo", 2048, normalize_rewards=True), tmp_path, resume=True)


@pytest.mark.slow
def test_start_from_takes_each_agents_weights(tmp_path):
    source = train(config("mappo", 128, env="Relay"), tmp_path / "source").model
    for name, start in [("mappo", source.parent), ("mappo", source), ("ippo", source.parent)]:
        copied = config(name, 4, env="Relay", learning_rate=0, run={"start_from": start, "seed": 5})
        target = train(copied, tmp_path / f"{name}-{start.name}").model
        for agent, seen in [("early", [[1.0]]), ("late", [3]), ("anchor", [[1.0]])]:
            np.testing.assert_array_equal(*(load_model(m / agent).forward(seen) for m in (source, target)))
    with pytest.raises(ModelError, match="agent late"):
        evaluate(source / "early")


@pytest.mark.slow
def test_a_shared_policy_starts_a_larger_team_but_separate_ones_cannot_be_merged(tmp_path):
    train(config("mappo"), tmp_path / "shared")
    larger = {"kwargs": {"names": ["a", "b", "c"]}, "run": {"start_from": tmp_path / "shared"}}
    split = train(config("mappo", 4, share_policies=False, learning_rate=0, **larger), tmp_path / "split")
    assert evaluate(split.model, 20).mean_return == 1
    with pytest.raises(ConfigError, match="no one policy for a, b, c"):
        train(config("mappo", **larger | {"run": {"start_from": split.model}}), tmp_path / "merged")


@pytest.mark.slow
@pytest.mark.parametrize("share", [True, False])
def test_an_actor_trains_a_team_and_carries_it_into_another_algorithm(share):
    with Agent() as agent:
        actor = agent.new_actor(deterministic=True)
        actor.set_env({"name": "pettingzoo", "id": "tests.teams:Guess"}, count=4)
        learned = actor.run_env_with({"name": "mappo", "share_policies": share, **QUICK}, 1024)
        assert len(learned.models) == (1 if share else 2)
        assert actor.run_env_eval(20).mean_return == 1
        frozen = {"name": "ippo", "share_policies": share, **QUICK, "learning_rate": 0}
        assert actor.run_env_with(frozen, 128).mean_return > 0.9
