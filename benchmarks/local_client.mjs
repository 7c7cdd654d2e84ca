// One side of benchmarks/local_client.py: node local_client.mjs SIDE URL SEED. It prints its figures as JSON.

import { connect } from "../clients/js/relayrl.mjs";
import { CartPole, play, seeded } from "../tests/clients/cartpole.mjs";

const [side, url, seed] = process.argv.slice(2);
const SOLVED = 475,
  EPISODES = 20,
  MOST_STEPS = 400_000,
  ROUND_TRIP_SECONDS = 2;
const world = new CartPole(seeded(Number(seed)));

/** Plays until CartPole is solved. After each episode it calls `pause`, which lets the background work run. */
async function solve(pause) {
  const agent = await connect(url, { random: seeded(Number(seed) + 100) });
  const actor = agent.newActor(),
    returns = [],
    began = performance.now();
  const isSolved = () => returns.slice(-EPISODES).reduce((sum, each) => sum + each, 0) >= SOLVED * EPISODES;
  let steps = 0;
  while (!isSolved() && steps < MOST_STEPS) {
    returns.push(play(actor, world));
    steps += returns.at(-1);
    await pause(agent);
  }
  await agent.close();
  return { steps, seconds: (performance.now() - began) / 1000, dropped: agent.droppedSteps };
}

async function post(path, body) {
  const answer = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.status === 204 ? null : answer.json();
}

/** Plays through /v1/actors for a while, after as long again to warm up. */
async function roundTrips() {
  const actor = `/v1/actors/${(await post("/v1/actors", {})).id}`;
  let figures;
  for (const _ of ["warm", "timed"]) {
    const began = performance.now();
    figures = { steps: 0, seconds: 0 };
    while (figures.seconds < ROUND_TRIP_SECONDS) {
      let outcome = { observation: world.reset() };
      for (let reward = 0; !outcome.terminated && !outcome.truncated; reward = 1, figures.steps++) {
        outcome = world.step((await post(`${actor}/actions`, { observation: outcome.observation, reward })).action);
      }
      await post(`${actor}/end`, { reward: 1, truncated: outcome.truncated, final_observation: outcome.observation });
      figures.seconds = (performance.now() - began) / 1000;
    }
  }
  return figures;
}

const sides = {
  flushing: () => solve((agent) => agent.flush()),
  free: () => solve(() => new Promise(setImmediate)),
  actors: roundTrips,
};
console.log(JSON.stringify(await sides[side]()));
