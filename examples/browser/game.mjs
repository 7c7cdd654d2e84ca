// The rules, and all of the learning. The field runs from -1 to 1 each way, and there are 20 ticks to a second.

export const TICKS_A_SECOND = 20;
const HUNTERS = 10;
const THRUSTS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];
const PLAYER_SPEED = 0.05,
  HUNTER_SPEED = 0.03,
  REACH = 0.07,
  LONGEST_HUNT = 100;

const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const onField = (value) => Math.min(Math.max(value, -1), 1);
const anywhere = () => ({ x: 1.8 * Math.random() - 0.9, y: 1.8 * Math.random() - 0.9 });

/** Each hunter is an actor, and one hunt is an episode. They all share the agent's policy. */
class Hunter {
  constructor(actor, player) {
    this.actor = actor;
    this.#appear(player);
  }

  #appear(player) {
    do Object.assign(this, anywhere());
    while (distance(this, player) < 0.7);
    Object.assign(this, { vx: 0, vy: 0, ticks: 0, reward: 0, trail: [] });
  }

  #observe(player) {
    return [player.x - this.x, player.y - this.y, this.vx / HUNTER_SPEED, this.vy / HUNTER_SPEED];
  }

  /** Returns whether its thrust was towards the player, and whether it has caught them. */
  tick(player) {
    const action = this.actor.act(this.#observe(player), { reward: this.reward }); // At once, with no round trip.

    const [right, down] = THRUSTS[action],
      before = distance(this, player);
    const aimed = right * (player.x - this.x) + down * (player.y - this.y) > 0;
    this.vx += 0.3 * (right * HUNTER_SPEED - this.vx);
    this.vy += 0.3 * (down * HUNTER_SPEED - this.vy);
    this.x = onField(this.x + this.vx);
    this.y = onField(this.y + this.vy);
    this.trail = [...this.trail.slice(-24), { x: this.x, y: this.y }];

    // It earns a little for closing in, and more for a catch.
    const caught = distance(this, player) < REACH;
    this.reward = (before - distance(this, player)) * 10 + (caught ? 3 : 0);
    if (caught || ++this.ticks >= LONGEST_HUNT) {
      this.actor.end({ reward: this.reward, truncated: !caught, finalObservation: this.#observe(player) });
      this.#appear(player);
    }
    return { aimed, caught };
  }
}

export class Game {
  player = { x: 0, y: 0 };
  coin = anywhere();
  pointer = null; // Without one, the player goes for the coin.
  coins = 0;
  catches = 0;
  steps = 0;
  aims = []; // For each second, the share of thrusts that were towards the player.
  #aimed = 0;

  constructor(agent) {
    this.hunters = Array.from({ length: HUNTERS }, () => new Hunter(agent.newActor(), this.player));
  }

  tick() {
    const { player } = this,
      goal = this.pointer ?? this.coin;
    const share = Math.min((PLAYER_SPEED * (this.pointer ? 1 : 0.4)) / distance(player, goal), 1);
    player.x = onField(player.x + share * (goal.x - player.x));
    player.y = onField(player.y + share * (goal.y - player.y));
    if (distance(player, this.coin) < REACH) {
      this.coins += 1;
      this.coin = anywhere();
    }
    for (const hunter of this.hunters) {
      const { aimed, caught } = hunter.tick(player);
      this.#aimed += aimed;
      this.catches += caught;
    }
    this.steps += HUNTERS;
    if (this.steps % (HUNTERS * TICKS_A_SECOND) === 0) {
      this.aims.push(this.#aimed / (HUNTERS * TICKS_A_SECOND));
      this.#aimed = 0;
    }
  }
}
