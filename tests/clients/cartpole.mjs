// Gymnasium's CartPole-v1, and seeded random numbers, for the client's tests and benchmarks.

/** A linear congruential generator, with the constants of Numerical Recipes. */
export function seeded(seed) {
  let state = Math.imul(seed + 1, 2654435761) >>> 0;
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

export class CartPole {
  constructor(random) {
    this.random = random;
  }

  reset() {
    this.steps = 0;
    return (this.state = Array.from({ length: 4 }, () => 0.1 * this.random() - 0.05));
  }

  step(action) {
    const [x, speed, angle, turning] = this.state;
    const cos = Math.cos(angle),
      sin = Math.sin(angle);
    const push = ((action === 1 ? 10 : -10) + 0.05 * turning ** 2 * sin) / 1.1;
    const spin = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - (0.1 * cos ** 2) / 1.1));
    const acceleration = push - (0.05 * spin * cos) / 1.1;
    this.state = [x + 0.02 * speed, speed + 0.02 * acceleration, angle + 0.02 * turning, turning + 0.02 * spin];
    const terminated = Math.abs(this.state[0]) > 2.4 || Math.abs(this.state[2]) > (12 * Math.PI) / 180;
    return { observation: this.state, terminated, truncated: !terminated && ++this.steps >= 500 };
  }
}

/** Plays one episode with the client's actor, and returns its length, which is also its return. */
export function play(actor, world) {
  let action = actor.act(world.reset());
  for (let steps = 1; ; steps++) {
    const { observation, terminated, truncated } = world.step(action);
    if (terminated || truncated) {
      actor.end({ reward: 1, truncated, finalObservation: observation });
      return steps;
    }
    action = actor.act(observation, { reward: 1 });
  }
}
