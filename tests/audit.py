"""A plugin that checks each CartPole step that reaches a learner, whatever order the link brought it in.

For every installed algorithm it offers `audited-NAME`, which learns as that one does and adds its findings
to the figures. Runs over the link never repeat, so their scores belong to `benchmarks.learning`.
"""

import functools
import tomllib
from importlib import metadata

import attrs
import numpy as np
import onnxruntime
from gymnasium.envs.classic_control import CartPoleEnv

from relayrl_core import SOLE_POLICY, hookimpl
from tests.processes import ROOT, environment, install_plugin

# The figures that add up, and those that keep their highest value.
_SUMS = ("steps", "repeats", "wrong_rewards", "surprises", "explorations")
_HIGHEST = ("physics_error", "log_prob_error", "lag", "newest_version")


class Audited:
    def __init__(self, build, config, context):
        self._learner, self._world = build(config, context), CartPoleEnv()
        self._versions, self._seen = [], set()
        self._findings = dict.fromkeys(_SUMS + _HIGHEST, 0.0)
        self._keep_model()

    def __getattr__(self, name):
        return getattr(self._learner, name)

    def _keep_model(self):
        self._versions.append(self._learner.models()[SOLE_POLICY].snapshot())

    def learn(self, batches, steps, progress):
        batch = batches[SOLE_POLICY]
        self._check_steps(batch)
        for version in np.unique(batch.versions):
            self._check_actions(batch, version)
        if (figures := self._learner.learn(batches, steps, progress)) is None:
            return None
        self._keep_model()
        return {**figures, **{f"audit_{name}": value for name, value in self._findings.items()}}

    def _note(self, **findings):
        for name, value in findings.items():
            old = self._findings[name]
            self._findings[name] = float(old + value if name in _SUMS else max(old, value))

    def _check_steps(self, batch):
        seen, world = batch.observations[""], self._world
        reached = []
        for state, action in zip(seen, batch.actions[""], strict=True):
            world.state, world.steps_beyond_terminated = state.astype(np.float64), None
            reached.append(world.step(int(action))[0])
        pieces = zip(batch.stream_ids, batch.episodes, batch.first_steps, batch.lengths, strict=True)
        keys = {
            (s.tobytes(), episode, first + n) for s, episode, first, length in pieces for n in range(length)
        }
        self._note(
            steps=len(batch),
            repeats=len(batch) - len(keys - self._seen),
            wrong_rewards=np.count_nonzero(batch.rewards != 1),
            physics_error=np.abs(reached - batch.following(seen, batch.final_observations[""])).max(),
            lag=len(self._versions) - 1 - batch.versions.min(),
            newest_version=batch.versions.max(),
        )
        self._seen |= keys

    def _check_actions(self, batch, version):
        """Each action must come from the very model whose version it bears."""
        model, rows, options = (
            self._versions[version],
            batch.versions == version,
            onnxruntime.SessionOptions(),
        )
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.data, options, providers=["CPUExecutionProvider"])
        logits, actions = (
            session.run(None, {"input": batch.observations[""][rows]})[0],
            batch.actions[""][rows],
        )
        chosen, meaning = logits[np.arange(len(actions)), actions], model.metadata.meaning
        if meaning.head == "greedy":
            surprises = np.count_nonzero(chosen < logits.max(axis=1) - 1e-4)
            self._note(surprises=surprises, explorations=meaning.epsilon * len(actions))
        else:
            log_probs = chosen - np.logaddexp(*logits.T)
            self._note(log_prob_error=np.abs(log_probs - batch.log_probs[rows]).max())


@hookimpl
def relayrl_algorithms():
    # The example's dqn is the one that is audited, and two offers of one name would clash.
    points = metadata.entry_points(group="relayrl")
    plugins = [point.load() for point in points if point.name not in ("audit", "algo_dqn")]
    return [
        attrs.evolve(offer, name=f"audited-{offer.name}", build=functools.partial(Audited, offer.build))
        for plugin in plugins
        for offer in getattr(plugin, "relayrl_algorithms", list)()
    ]


def with_audit(folder, *others):
    """Installs this plugin in `folder`, and returns the environment of a process that finds it."""
    install_plugin(folder, "audit", "from tests.audit import relayrl_algorithms")
    return environment(folder, *others)


def audited(steps, config=ROOT / "examples" / "cartpole.toml"):
    """A shipped config for CartPole, shortened and under audit."""
    tables = tomllib.loads(config.read_text())
    name = tables["algorithm"]["name"].rpartition(":")[2]  # Without its distribution.
    tables["algorithm"]["name"] = f"audited-{name}"
    return tables | {"run": tables["run"] | {"steps": steps, "out": "run"}}


def assert_sound(report, lag, rounding=1e-4):
    """`lag` is the learner's `max_version_lag`, and `rounding` the most that an observation may be off by."""
    found = {name: report["metrics"][f"audit_{name}"] for name in _SUMS + _HIGHEST}
    assert (found["repeats"], found["wrong_rewards"]) == (0, 0), found
    assert found["physics_error"] <= rounding and found["log_prob_error"] <= rounding, found
    # Half of the uniform actions differ from the best one.
    assert found["surprises"] == 0 or abs(found["surprises"] / found["explorations"] - 0.5) < 0.1, found
    # All but the last updates' steps are learned from, unless they came too late.
    unlearned = report["steps"] - report["stale_steps"] - found["steps"]
    assert 0 <= unlearned <= found["steps"] / report["updates"], found
    assert found["newest_version"] >= (1 if lag is None else report["updates"] - 1 - lag), found
    assert lag is None or found["lag"] <= lag, found
