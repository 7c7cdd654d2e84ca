"""An Atari game's score is that of all its lives, also where each life is an episode."""

import contextlib

import numpy as np
import pytest

from relayrl_core import check_config, open_environment, read_document

pytest.importorskip("ale_py")


def first_game(table):
    """The return of each episode, and the score, of a player that only fires."""
    config = check_config(read_document({"env": {"id": "ale_py:ALE/SpaceInvaders-v5"} | table}))
    with contextlib.closing(open_environment(config)) as env:
        (agent,), returns = env.reset([0]), [0.0]
        while True:
            outcome = env.step({agent: {"": np.array([1])}})[agent]
            returns[-1] += outcome.rewards[0]
            if outcome.scores:
                return returns, outcome.scores[0]
            returns += [0.0] * int(outcome.over[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        {"kwargs": {"episodic_life": True, "reward_clipping": False}},
        {
            "kwargs": {"frameskip": 1},
            "wrappers": [
                {"name": "gymnasium.wrappers:AtariPreprocessing", "kwargs": {"terminal_on_life_loss": True}}
            ],
        },
    ],
    ids=["vector", "single"],
)
def test_a_game_lasts_for_all_three_lives(table):
    returns, score = first_game(table)
    assert len(returns) == 3 and score >= sum(returns) > returns[0] > 0
