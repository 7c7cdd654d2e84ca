"""The JavaScript client's arithmetic, against `Head` and onnxruntime, for every kind of policy.

A server for each kind would take long to start, so `fetch` here hands over a policy's data and keeps the uploads.
"""

import json

import attrs
import numpy as np
import pytest

from relayrl_core import SOLE_POLICY, Batch, Spaces
from relayrl_server_http.bodies import Steps, to_json
from relayrl_server_http.policy_data import describe_policy
from relayrl_server_http.uploaded_steps import read_steps
from tests.policies import KINDS, draw, draw_mask, edit_graph, flat, model_of
from tests.processes import ROOT
from tests.toolchains import program, run

PLAYER = """
import { readFileSync } from "node:fs";
import { connect } from "./clients/js/relayrl.mjs";
import { seeded } from "./tests/clients/cartpole.mjs";

const results = [];
for (const { policy, turns } of JSON.parse(readFileSync(0, "utf8"))) {
  const uploads = [];
  globalThis.fetch = async (url, { body }) => {
    if (url.search) return new Promise(() => {});
    if (body) uploads.push(body);
    return Response.json(body ? { version: 0 } : policy, { headers: { ETag: "a" } });
  };
  const agent = await connect("http://127.0.0.1:1", { random: seeded(0) });
  const actor = agent.newActor();
  const actions = turns.map(([observation, mask]) => actor.act(observation, { mask }));
  actor.end({ reward: 1, truncated: true, finalObservation: turns[0][0] });
  await agent.close();
  results.push({ actions, uploads });
}
process.stdout.write(JSON.stringify(results), () => process.exit());
"""
MANY = 3000
JOBS = {
    **{f"{kind}-best": (kind, {}, 6) for kind in KINDS},
    **{f"{kind}-drawn": (kind, {"epsilon": 0.0}, 6) for kind in KINDS},
    **{f"{kind}-epsilon": (kind, {"epsilon": 0.5}, 12) for kind in ("images", "awkward_names", "td3")},
    "choices": ("plain", {"epsilon": 0.25}, MANY),
    "numbers": ("td3", {"epsilon": 0.0, "correlation": 0.6}, MANY),
    "uniform": ("td3", {"epsilon": 1.0, "correlation": 0.0}, MANY),
}
"""Each one's kind of policy, the settings that it explores with if it does, and its steps."""
pytestmark = pytest.mark.slow


@attrs.frozen
class Played:
    policy: object
    turns: list
    actions: list
    batch: Batch

    @property
    def distribution(self):
        batch, policy = self.batch, self.policy
        return policy.runner.run(policy.drawing_outputs, batch.observations, batch.masks, batch.carries)[-1]


def favour_the_first(graph):
    bias = next(tensor for tensor in graph.initializer if tensor.name == "layer2.bias")
    bias.raw_data = np.float32([1.5, 0, -1]).tobytes()


@pytest.fixture(scope="module")
def played():
    jobs, rng = {}, np.random.default_rng(0)
    for name, (kind, settings, steps) in JOBS.items():
        model = edit_graph(model_of(kind), favour_the_first) if name == "choices" else model_of(kind)
        spaces = Spaces(*KINDS[kind][:2])  # A learner's actors record the privileged keys too.
        policy = attrs.evolve(model.policy, source=model, spaces=spaces, **settings)
        turns = [
            (draw(spaces.observation, rng), draw_mask(spaces.action, rng) if KINDS[kind][3] else None)
            for _ in range(1 if steps == MANY else steps)
        ]
        limits = {"explore": bool(settings), "max_steps": 1000 if steps == MANY else 4, "max_bytes": 1 << 20}
        jobs[name] = policy, turns * (steps // len(turns)), describe_policy(policy) | limits
    given = [{"policy": data, "turns": list(map(to_json, turns))} for _, turns, data in jobs.values()]
    printed = run(program("node"), "--input-type=module", "-e", PLAYER, input=json.dumps(given), cwd=ROOT)
    results = {}
    for (name, (policy, turns, data)), result in zip(jobs.items(), json.loads(printed), strict=True):
        known = {(data["model"], data["version"]): policy}
        parts = [
            p
            for text in result["uploads"]
            for p in read_steps(Steps.model_validate_json(text), policy, known)
        ]
        batch = Batch.concatenate([part.batches[SOLE_POLICY] for part in parts])
        results[name] = Played(policy, turns, result["actions"], batch)
    return results


def assert_same_columns(found, expected):
    for path, column in expected.items():
        np.testing.assert_allclose(found[path], column, atol=1e-4, err_msg=path)


@pytest.mark.parametrize("kind", KINDS)
def test_without_exploring_it_takes_the_models_action(played, kind):
    result, carry = played[f"{kind}-best"], None
    layout, batch = result.policy.spaces.actions, result.batch
    for row, ((observation, mask), action) in enumerate(zip(result.turns, result.actions, strict=True)):
        if carry is not None:
            np.testing.assert_allclose(batch.carries[row], carry, atol=1e-5)
        expected, carry = model_of(kind).step(observation, carry, mask)
        layout.one(action)  # It has the space's structure and shapes.
        np.testing.assert_allclose(flat(layout, action), flat(layout, expected), atol=1e-4)
    if carry is not None:
        np.testing.assert_allclose(batch.final_carries[-1], carry, atol=1e-5)
    assert batch.log_probs is None


@pytest.mark.parametrize("name", [name for name, (_, settings, _) in JOBS.items() if settings])
def test_what_it_uploads_is_what_it_saw_and_drew(played, name):
    result = played[name]
    batch, head, spaces = result.batch, result.policy.head, result.policy.spaces
    expected = head.log_prob(result.distribution, batch.samples, batch.masks, result.policy.epsilon)
    np.testing.assert_allclose(batch.log_probs, expected, atol=2e-3)
    assert_same_columns(batch.actions, head.decode(batch.samples))
    assert_same_columns(batch.actions, spaces.actions.many(result.actions))
    seen = spaces.observations.many([observation for observation, _ in result.turns + result.turns[:1]])
    assert_same_columns(batch.observations, {path: column[:-1] for path, column in seen.items()})
    reached = {
        path: batch.following(batch.observations[path], batch.final_observations[path]) for path in seen
    }
    assert_same_columns(reached, {path: column[1:] for path, column in seen.items()})
    assert batch.first_steps.tolist() == [0, *np.cumsum(batch.lengths)[:-1]]
    assert batch.truncated.nonzero()[0].tolist() == [len(batch.lengths) - 1] != [0]


def test_choices_come_as_often_as_their_probabilities_say(played):
    result = played["choices"]
    weights = np.exp(result.distribution[0])
    shares = np.bincount(result.actions) / MANY
    np.testing.assert_allclose(shares, 0.75 * weights / weights.sum() + 0.25 / 3, atol=0.03)
    assert np.ptp(shares) > 0.1


def test_numbers_are_normal_with_their_correlation_or_else_uniform(played):
    means, log_stds = np.split(played["numbers"].distribution, 2, axis=1)
    noise = (played["numbers"].batch.samples - means) / np.exp(log_stds)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.06)
    assert (noise[1:] * noise[:-1]).mean() == pytest.approx(0.6, abs=0.06)
    quartiles = np.quantile(played["uniform"].actions, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-2, -1, 0, 1, 2], atol=0.08)
