"""The counting behind a server's status: its sums, and the bounds on its memory."""

import contextlib
import pickle

import numpy as np
from gymnasium import spaces
from hypothesis import given, strategies as st

from relayrl_core import LOCAL_WIRE, FrameError, Layout, Message
from relayrl_core.builtin.live.activity.counters import Activity
from relayrl_core.builtin.live.activity.history import History
from relayrl_core.builtin.live.activity.metrics import ActivityMetrics
from relayrl_core.builtin.live.activity.period import Period
from relayrl_core.builtin.live.activity.returns import Returns


def test_a_common_tag_that_comes_late_stays_among_endless_invented_ones():
    period = Period()
    for n in range(6000):
        common = [("page", "cart")] if n >= 2000 and n % 10 == 0 else []
        period.returns.add(n % 20, [(f"name {n}", "value"), ("user", str(n)), *common], model_id=n)
    assert len([*period.returns.tags]) <= 1024 and len([*period.returns.models]) <= 1024
    tags = Period.joined([period]).describe()["tags"]
    assert len(tags) == 64 and tags[0] == {"name": "page", "value": "cart", "closed": 400, "mean_reward": 5}


def test_the_history_stops_growing_and_forgets_only_what_is_too_old():
    history, sizes, day = History(), [], 86_400
    for now in range(0, 5 * day, 1800):
        period = Period(decisions=1)
        period.returns.add(1, [("user", f"{now:09}-{n}") for n in range(100)], 0)
        history.add(now, period)
        if now in (3.5 * day, 4.5 * day):
            sizes.append(len(pickle.dumps(history)))
    assert sizes[1] < 1.01 * sizes[0]
    for seconds, periods, decisions in [(600, 120, 1), (7200, 120, 4), (3 * day, 144, 144)]:
        found = history.read(0, now, seconds)[1]
        assert (len(found), Period.joined(found.values()).decisions) == (periods, decisions)


def test_the_monitors_get_only_so_many_names_and_keep_room_for_common_tags():
    metrics, names = ActivityMetrics(), set()
    for count in (1, 30):
        for n in range(400):
            period = Period()
            period.returns.tags.add(("user", f"{count} {n}"), count, 0.0)
            names |= metrics.flatten(period.describe()).keys()
        assert len(names) == (64 if count == 1 else 256)


def test_each_part_of_an_action_has_its_shares_or_its_mean():
    parts = {
        "gear": spaces.Discrete(3, start=1),
        "keys": spaces.MultiBinary(2),
        "steer": spaces.Box(-1, 1, (1,)),
    }
    actions = {"gear": [1, 3, 3, 3], "keys": [[0, 1]] * 4, "steer": [[1.0], [0], [0], [-0.5]]}
    period = Period()
    period.add_actions(Layout(spaces.Dict(parts), "action"), {k: np.array(v) for k, v in actions.items()})
    described = period.describe()
    shares = {"action.gear=1": 0.25, "action.gear=3": 0.75, "action.keys[0]=0": 1, "action.keys[1]=1": 1}
    assert (described["action_shares"], described["action_means"]) == (shares, {"action.steer[0]": 0.125})


@given(st.lists(st.tuples(st.floats(-1e38, 1e38), st.tuples(st.text(), st.text())), min_size=1, max_size=5))
def test_returns_cross_the_link_unchanged(rows):
    sent = Returns()
    for earned, tag in rows:
        sent.add(earned, [tag], 2**63 - 1)
    got = Returns.from_message(LOCAL_WIRE.decode(LOCAL_WIRE.encode(sent.to_message())))
    assert (got.count, got.total, [*got.tags], [*got.models]) == (
        len(rows),
        sent.total,
        [*sent.tags],
        [*sent.models],
    )


ANYTHING = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists, max_leaves=6)


@given(st.sampled_from(["count", "total", "tags", "models"]), ANYTHING)
def test_malformed_returns_are_refused_or_give_finite_figures(field, value):
    fields = {"count": 1, "total": 1.0, "tags": [], "models": [], field: value}
    with contextlib.suppress(FrameError):
        returns = Returns.from_message(Message("returns", fields))
        assert np.isfinite(Period(returns=returns).describe()["mean_reward"])


def test_what_a_model_earned_before_it_was_pinned_does_not_count_as_pinned():
    def close(earned, model_id):
        (returns := Returns()).add(earned, (), model_id)
        activity.add_returns(returns)

    activity = Activity()
    close(1, model_id=7)
    activity.add_pin(7)
    close(10, model_id=7)
    close(3, model_id=8)
    described = activity.describe(600, with_periods=False)
    assert described["pinned"] == {"closed": 1, "mean_reward": 10}
    assert described["unpinned"] == {"closed": 2, "mean_reward": 2}
