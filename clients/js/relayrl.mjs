// A client of `relayrl serve http` that acts locally. relayrl.d.mts describes what it exports.
//
// It is one long file, so that a page can load it without a build step. From the top: the network, the spaces,
// the policy, the server, the uploader, the actor and the agent.

const POLICY_FORMAT = 1;
const LARGEST_FLOAT = 3.4028234663852886e38;
const HALF_LOG_TAU = 0.5 * Math.log(2 * Math.PI);
const SEND_STEPS = 256; // Steps are uploaded once there are so many, and otherwise every SEND_SECONDS.
const SEND_SECONDS = 1;
const POLL_SECONDS = 25; // How long the server may hold a request for a newer policy. Many proxies allow 30.
const REQUEST_SECONDS = 60;
const SECONDS_FOR_A_POLICY = 2; // How long `flush` waits for a policy that it has been told of.
const BYTES_A_NUMBER = 26; // In JSON, at most.

// ------------------------------------------------------------------------------------------------ The network

const ERF_SERIES = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592];

/** Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7. */
function erf(x) {
  const t = 1 / (1 + 0.3275911 * Math.abs(x));
  const series = ERF_SERIES.reduce((sum, coefficient) => (sum + coefficient) * t, 0);
  return Math.sign(x) * (1 - series * Math.exp(-x * x));
}

const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

function highest(scores, start, count, allowed = null) {
  let best = -1;
  for (let i = 0; i < count; i++) {
    if ((!allowed || allowed[start + i]) && (best < 0 || scores[start + i] > scores[start + best])) best = i;
  }
  return best;
}

const unary =
  (f) =>
  (memory, { out, x, count }) => {
    for (let i = 0; i < count; i++) memory[out + i] = f(memory[x + i]);
  };

const binary =
  (f) =>
  (memory, { out, x, y, stride, count }) => {
    for (let i = 0; i < count; i++) memory[out + i] = f(memory[x + i], memory[y + i * stride]);
  };

/** What each instruction of a policy's program does to the one array that holds its weights and its values. */
const OPERATIONS = {
  add: binary((x, y) => x + y),
  sub: binary((x, y) => x - y),
  mul: binary((x, y) => x * y),
  div: binary((x, y) => x / y),
  min: binary(Math.min),
  max: binary(Math.max),
  equal: binary((x, y) => Number(x === y)),
  tanh: unary(Math.tanh),
  exp: unary(Math.exp),
  erf: unary(erf),
  sqrt: unary(Math.sqrt),
  round: unary(roundToEven),

  copy(memory, { out, x, stride, count }) {
    for (let i = 0; i < count; i++) memory[out + i] = memory[x + i * stride];
  },

  select(memory, { out, flags, x, y, stride, count }) {
    for (let i = 0; i < count; i++) memory[out + i] = memory[flags + i] ? memory[x + i] : memory[y + i * stride];
  },

  argmax(memory, { out, x, count }) {
    memory[out] = highest(memory, x, count);
  },

  normalize(memory, { out, x, epsilon, count }) {
    const values = memory.subarray(x, x + count);
    const mean = values.reduce((sum, value) => sum + value, 0) / count;
    const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / count;
    const deviation = Math.sqrt(variance + memory[epsilon]);
    for (let i = 0; i < count; i++) memory[out + i] = (values[i] - mean) / deviation;
  },

  dense(memory, { out, x, weights, bias, inputs, outputs }) {
    // Two sums at a time need not wait for each other. With an odd number of outputs, the last is done twice.
    for (let first = 0; first < outputs; first += 2) {
      const second = Math.min(first + 1, outputs - 1);
      let a = memory[bias + first],
        b = memory[bias + second];
      for (let i = 0, row = weights; i < inputs; i++, row += outputs) {
        const value = memory[x + i];
        a += value * memory[row + first];
        b += value * memory[row + second];
      }
      memory[out + first] = a;
      memory[out + second] = b;
    }
  },

  conv(memory, { out, x, weights, bias, channels, height, width, filters, side, stride, padding }) {
    for (let filter = 0; filter < filters; filter++) {
      for (let top = -padding; top + side <= height + padding; top += stride) {
        for (let left = -padding; left + side <= width + padding; left += stride) {
          let sum = memory[bias + filter],
            tap = weights + filter * channels * side * side;
          for (let channel = 0; channel < channels; channel++) {
            for (let row = top; row < top + side; row++) {
              for (let column = left; column < left + side; column++, tap++) {
                if (row < 0 || row >= height || column < 0 || column >= width) continue;
                sum += memory[tap] * memory[x + (channel * height + row) * width + column];
              }
            }
          }
          memory[out++] = sum;
        }
      }
    }
  },
};

class Network {
  #program;
  #memory;

  constructor(program) {
    const unknown = program.instructions.find(({ op }) => !Object.hasOwn(OPERATIONS, op));
    if (unknown) throw new Error(`The policy has the operation "${unknown.op}". Upgrade this client.`);
    const text = atob(program.weights);
    const bytes = new DataView(new ArrayBuffer(text.length));
    for (let i = 0; i < text.length; i++) bytes.setUint8(i, text.charCodeAt(i));
    this.#memory = new Float32Array(program.size);
    for (let i = 0; i < text.length / 4; i++) this.#memory[i] = bytes.getFloat32(4 * i, true);
    this.#program = { ...program, weights: null };
    this.carrySize = program.carry.size;
  }

  /** The distribution to draw from, and the next carry. */
  run(input, carry) {
    const program = this.#program,
      memory = this.#memory;
    memory.set(input, program.input.start);
    memory.set(carry, program.carry.start);
    for (const instruction of program.instructions) OPERATIONS[instruction.op](memory, instruction);
    return [this.#read(program.distribution), this.#read(program.next_carry)];
  }

  #read({ start, size }) {
    const values = [];
    for (let i = 0; i < size; i++) values.push(this.#memory[start + i]);
    return values;
  }
}

// ------------------------------------------------------------------------------------------------- The spaces

const sizeOf = (shape) => shape.reduce((size, side) => size * side, 1);
const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
const boundAt = (bounds, index) => bounds[bounds.length > 1 ? index : 0];

/** Appends the items of a nested array to `items`. Returns whether it had that shape. */
function collect(value, shape, items) {
  if (!shape.length) return items.push(value) > 0;
  if (!isList(value) || value.length !== shape[0]) return false;
  const inner = shape.slice(1);
  return Array.from(value).every((item) => collect(item, inner, items));
}

/** A checked copy of an observation, as its leaves end to end. Unless it must be `within` its limits, null if not. */
function flatten(observation, leaves, role, within = true) {
  const numbers = [];
  for (const { path, shape, whole, low, high } of leaves) {
    const value = path.reduce((part, key) => part?.[key], observation);
    const name = () => [role, ...path].join(".");
    const isFlat = isList(value) && value.length === sizeOf(shape) && !isList(value[0]);
    const items = isFlat ? value : [];
    if (!isFlat && !collect(value, shape, items)) {
      throw new RangeError(`${name()} must be an array of shape [${shape}], nested or flat.`);
    }
    for (let i = 0; i < items.length; i++) {
      const number = ["number", "boolean", "bigint"].includes(typeof items[i]) ? Number(items[i]) : NaN;
      const least = boundAt(low, i),
        most = boundAt(high, i);
      if (!Number.isFinite(number)) throw new RangeError(`${name()} holds ${String(items[i])}. Pass finite numbers.`);
      if (number < least || number > most || (whole && !Number.isInteger(number))) {
        if (!within) return null;
        throw new RangeError(
          `${name()} holds ${number}. Pass ${whole ? "whole " : ""}numbers from ${least} to ${most}.`,
        );
      }
      numbers.push(number);
    }
  }
  return numbers;
}

/** The reverse of `flatten`: a value with the structure of its space. */
function nest(numbers, leaves) {
  let next = 0;
  const take = ([side, ...inner]) =>
    side === undefined ? numbers[next++] : Array.from({ length: side }, () => take(inner));
  const build = (group, depth) => {
    if (group[0].path.length === depth) return take(group[0].shape);
    const keys = [...new Set(group.map(({ path }) => path[depth]))];
    const parts = keys.map((key) => [
      key,
      build(
        group.filter(({ path }) => path[depth] === key),
        depth + 1,
      ),
    ]);
    return typeof keys[0] === "number" ? parts.map(([, part]) => part) : Object.fromEntries(parts);
  };
  return build(leaves, 0);
}

function checkReward(reward) {
  if (typeof reward !== "number" || !(Math.abs(reward) <= LARGEST_FLOAT)) {
    throw new RangeError(`The reward is ${String(reward)}, but it must be one finite number.`);
  }
}

function checkOptions(options, names) {
  if (typeof options !== "object" || options === null) throw new RangeError(`Pass an object with any of: ${names}.`);
  for (const name in options) {
    if (!names.includes(name)) throw new RangeError(`There is no option "${name}". The options are: ${names}.`);
  }
}

// ------------------------------------------------------------------------------------------------- The policy

const normal = (random) => Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
const softplus = (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
const logAddExp = (a, b) => Math.max(a, b) + Math.log1p(Math.exp(-Math.abs(a - b)));

/** One version of the policy, from the answer of GET /v1/policy. It sees an action as choices and parameters. */
class Policy {
  #choices = []; // For each: where its options start among the logits, their count, and the first one's value.
  #parameters = [];
  #order = []; // The choices and the parameters, as the action's leaves have them.
  #logits = 0;

  constructor({ program, ...described }, tag) {
    if (described.format !== POLICY_FORMAT) {
      throw new Error(`The policy has format ${described.format}, and this client reads ${POLICY_FORMAT}. Upgrade it.`);
    }
    this.described = described;
    this.tag = tag;
    this.network = new Network(program);
    for (const leaf of described.action) {
      for (let i = 0; i < sizeOf(leaf.shape); i++) this.#addElement(leaf, i);
    }
    // A trajectory must fit in an upload, with its final observation and its other fields.
    const numbers = program.input.size + program.carry.size + this.#logits + 2 * this.#order.length + 2;
    const fitting = Math.floor((described.max_bytes - 1024) / (BYTES_A_NUMBER * numbers + 20)) - 1;
    this.longestTrajectory = Math.max(Math.min(SEND_STEPS, described.max_steps, fitting), 1);
  }

  #addElement(leaf, index) {
    const low = boundAt(leaf.low, index),
      high = boundAt(leaf.high, index);
    if (leaf.kind === "choice") {
      this.#order.push({ choice: this.#choices.length });
      this.#choices.push({ start: this.#logits, count: high - low + 1, low });
      this.#logits += high - low + 1;
    } else {
      this.#order.push({ parameter: this.#parameters.length });
      this.#parameters.push({ low, high, whole: leaf.whole, centre: leaf.centre[index], radius: leaf.radius[index] });
    }
  }

  hasSpacesOf(other) {
    const spaces = ({ described }) => JSON.stringify([described.observation, described.action]);
    return spaces(this) === spaces(other);
  }

  /** What both the caller's mask and the observation's own allow, as ones and zeros. Null if there is neither. */
  readMask(mask, input) {
    const own = this.described.mask_inputs;
    if (mask == null && !own.length) return null;
    if (mask != null) {
      if (!this.#logits) throw new RangeError("The action has no discrete choice. Leave the mask out.");
      const isFlag = (flag) => typeof flag === "boolean" || Number.isFinite(flag);
      if (!isList(mask) || mask.length !== this.#logits || !Array.from(mask).every(isFlag)) {
        throw new RangeError(`The mask must be a flat array of ${this.#logits} flags: true and false, or 1 and 0.`);
      }
    }
    const allows = (option) => (mask == null || mask[option]) && (!own.length || input[own[option]]);
    const allowed = Array.from({ length: this.#logits }, (_, option) => (allows(option) ? 1 : 0));
    if (this.#choices.some(({ start, count }) => !allowed.slice(start, start + count).includes(1))) {
      throw new RangeError("The mask allows nothing. Allow at least one option of every choice.");
    }
    return allowed;
  }

  /** Chooses for a checked input and mask. `last` is the episode's previous step, if it has one. */
  step(input, mask, last, random) {
    const { carrySize } = this.network;
    const carry = last?.nextCarry.length === carrySize ? last.nextCarry : new Array(carrySize).fill(0);
    const [distribution, nextCarry] = this.network.run(input, carry);
    const noise = this.described.explore ? this.#noise(last?.noise, random) : null;
    const sample = noise ? this.#draw(distribution, mask, noise, random) : this.#best(distribution, mask);
    const logProb = noise ? this.#logProb(distribution, sample, mask) : 0;
    if (![distribution, nextCarry, sample, [logProb]].every((numbers) => numbers.every(Number.isFinite))) {
      throw new RangeError("The policy gave a NaN or an infinity. Check the scale of the observation.");
    }
    const action = this.#decode(sample);
    // A history remembers the action that was taken, which may not be the best one that the program put there.
    if (this.described.carries_action) nextCarry.splice(-action.length, action.length, ...action);
    return {
      policy: this,
      input,
      mask,
      carry,
      nextCarry,
      noise,
      sample,
      logProb,
      action,
      reward: 0,
    };
  }

  /** A standard normal number for each parameter, which keeps a share of the last step's. */
  #noise(last, random) {
    const kept = last ? this.described.noise_correlation : 0;
    return this.#parameters.map((_, i) => (kept && kept * last[i]) + Math.sqrt(1 - kept * kept) * normal(random));
  }

  #best(distribution, mask) {
    const options = this.#choices.map(({ start, count }) => highest(distribution, start, count, mask));
    return options.concat(distribution.slice(this.#logits, this.#logits + this.#parameters.length));
  }

  #draw(distribution, mask, noise, random) {
    const { head, epsilon } = this.described;
    const uniform = epsilon > 0 && random() < epsilon;
    const scores = distribution.slice(0, this.#logits).map((logit) => {
      // The Gumbel-max trick: the highest noisy logit is a draw from their softmax.
      const gumbel = -Math.log(-Math.log(random() || Number.EPSILON));
      return uniform ? gumbel : head === "greedy" ? logit : logit + gumbel;
    });
    const options = this.#choices.map(({ start, count }) => highest(scores, start, count, mask));
    const drawn = noise.map((z, i) => {
      const mean = distribution[this.#logits + i],
        logStd = distribution[this.#logits + noise.length + i];
      if (!uniform) return mean + Math.exp(logStd) * z;
      const anywhere = erf(z / Math.SQRT2) * (1 - 1e-6); // Uniform, and as smooth as the noise.
      return head === "squashed" ? Math.atanh(anywhere) : anywhere;
    });
    return options.concat(drawn.map(Math.fround));
  }

  #logProb(distribution, sample, mask) {
    const { head, epsilon } = this.described;
    let own = 0,
      uniform = 0;
    this.#choices.forEach(({ start, count }, index) => {
      const best = highest(distribution, start, count, mask),
        top = distribution[start + best];
      let total = 0,
        options = 0;
      for (let i = start; i < start + count; i++) {
        if (mask && !mask[i]) continue;
        total += Math.exp(distribution[i] - top);
        options += 1;
      }
      if (head === "greedy") own += sample[index] === best ? 0 : -Infinity;
      else own += distribution[start + sample[index]] - top - Math.log(total);
      uniform -= Math.log(options);
    });
    sample.slice(this.#choices.length).forEach((drawn, i, all) => {
      const mean = distribution[this.#logits + i],
        logStd = distribution[this.#logits + all.length + i];
      own += -0.5 * ((drawn - mean) / Math.exp(logStd)) ** 2 - logStd - HALF_LOG_TAU;
      // This is log(1 - tanh(drawn)^2), in a form that stays finite.
      if (head === "squashed") own -= 2 * (Math.LN2 - drawn - softplus(-2 * drawn));
      uniform -= head === "gaussian" && Math.abs(drawn) > 1 ? Infinity : Math.LN2;
    });
    return epsilon ? logAddExp(own + Math.log1p(-epsilon), uniform + Math.log(epsilon)) : own;
  }

  /** The action's leaves end to end. */
  #decode(sample) {
    return this.#order.map(({ choice, parameter }) => {
      if (choice !== undefined) return this.#choices[choice].low + sample[choice];
      const { low, high, whole, centre, radius } = this.#parameters[parameter];
      const drawn = sample[this.#choices.length + parameter];
      const scaled = Math.fround((this.described.head === "squashed" ? Math.tanh(drawn) : drawn) * radius + centre);
      const clipped = Math.min(Math.max(scaled, low), high);
      return whole ? roundToEven(clipped) : clipped;
    });
  }
}

// ------------------------------------------------------------------------------------------------- The server

/** A request that failed. `status` is that of the server's answer, or 0 if none came. */
class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Lets a task wait until something has changed, but not for ever. */
class Changes {
  #waiting = new Set();

  notify() {
    for (const wake of [...this.#waiting]) wake();
  }

  /** Resolves to whether `condition` came true within that time. */
  until(condition, seconds) {
    if (condition()) return Promise.resolve(true);
    return new Promise((resolve) => {
      const finish = (met) => {
        clearTimeout(timer);
        this.#waiting.delete(wake);
        resolve(met);
      };
      const wake = () => condition() && finish(true);
      const timer = setTimeout(finish, Math.min(1000 * seconds, 2 ** 31 - 1), false);
      this.#waiting.add(wake);
    });
  }
}

class Server {
  changes = new Changes();
  stopped = false;
  fault = null; // Why the last request failed, until one succeeds.
  #base;
  #headers = {};
  #warn;
  #requests = new Set();
  #failing = new Set();

  constructor(url, token, warn) {
    this.#base = new URL(url, globalThis.location?.href);
    if (!/^https?:$/.test(this.#base.protocol))
      throw new RangeError('Give an address such as "http://127.0.0.1:8000".');
    this.#base.pathname = this.#base.pathname.replace(/\/*$/, "/");
    this.#warn = warn;
    if (token == null) return;
    if (!/^[ -~]+$/.test(token)) throw new RangeError("The token must be text of printable ASCII characters.");
    this.#headers.Authorization = `Bearer ${token}`;
  }

  /** The answer's JSON and its ETag, or null for "not modified". Throws a RequestError. */
  async request(path, { headers, ...options } = {}) {
    const controller = new AbortController();
    const timer = setTimeout(() => controller.abort(), 1000 * REQUEST_SECONDS);
    this.#requests.add(controller);
    try {
      const settings = { headers: { ...this.#headers, ...headers }, signal: controller.signal, redirect: "error" };
      const answer = await fetch(new URL(path, this.#base), { ...settings, ...options });
      const text = await answer.text();
      if (answer.status === 304) return null;
      if (answer.ok) return { body: JSON.parse(text), tag: answer.headers.get("ETag") };
      const isOurs = answer.headers.get("Content-Type") === "application/json";
      const detail = isOurs ? JSON.parse(text).detail : answer.statusText;
      throw new RequestError(`${this.#base.origin} answered ${answer.status}: ${detail}`, answer.status);
    } catch (error) {
      if (error instanceof RequestError) throw error;
      const site = globalThis.location ? ` If it is running, add "${location.origin}" to server.allowed_origins.` : "";
      throw new RequestError(`${this.#base.origin} does not answer (${error.cause?.code ?? error.message}).${site}`, 0);
    } finally {
      clearTimeout(timer);
      this.#requests.delete(controller);
    }
  }

  /** Calls `attempt` until it succeeds, the agent stops, or `isFinal` accepts its error, which is then thrown. */
  async persist(attempt, isFinal = () => false) {
    try {
      for (let pause = 0.05; !this.stopped; pause = Math.min(2 * pause, 2)) {
        try {
          return await attempt();
        } catch (error) {
          if (isFinal(error)) throw error;
          if (this.stopped) break;
          if (!this.#failing.size) this.#warn(`${error.message} The client keeps its steps, and goes on trying.`);
          this.#failing.add(attempt);
          this.fault = error.message;
        }
        // The pause varies, so that many clients do not all come back at once.
        await this.changes.until(() => this.stopped, pause * (0.5 + Math.random() / 2));
      }
      return null;
    } finally {
      this.#failing.delete(attempt);
      if (!this.#failing.size) this.fault = null;
    }
  }

  stop() {
    this.stopped = true;
    for (const controller of this.#requests) controller.abort();
    this.changes.notify();
  }
}

// ----------------------------------------------------------------------------------------------- The uploader

/** Sends trajectories in order, one upload at a time. An upload keeps its number and its content through retries. */
class Uploader {
  droppedSteps = 0;
  serverVersion = -1; // As of the last upload.
  #client = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join(
    "",
  );
  #number = 0;
  #waiting = []; // Trajectories, each with its JSON, its number of steps, and its place among all that were added.
  #upload = null; // The one that the server has yet to answer.
  #added = 0;
  #due = 0; // The place up to which trajectories are to be sent without delay.
  #bytes = 0;
  #unhurriedSteps = 0;
  #nextWarning = 1;
  #refusal = null;
  #sending = false;
  #server;
  #limits;
  #options;

  /** `limits` gives the server's present `max_steps` and `max_bytes`. */
  constructor(server, limits, options) {
    this.#server = server;
    this.#limits = limits;
    this.#options = options;
  }

  add(trajectory) {
    const json = JSON.stringify(trajectory),
      steps = trajectory.rewards.length;
    this.#waiting.push({ json, steps, place: ++this.#added });
    this.#bytes += json.length;
    if (this.#bytes > this.#options.maxMegabytes * 2 ** 20) this.#dropOldest();
    this.#unhurriedSteps += steps;
    if (this.#unhurriedSteps >= SEND_STEPS) this.hurry();
  }

  /** Makes a little room beyond the limit, so that not every new trajectory has to move the whole queue. */
  #dropOldest() {
    const { maxMegabytes, onWarning } = this.#options;
    let count = 0;
    for (; count < this.#waiting.length && this.#bytes > 0.99 * maxMegabytes * 2 ** 20; count++) {
      this.#bytes -= this.#waiting[count].json.length;
      this.droppedSteps += this.#waiting[count].steps;
    }
    this.#waiting.splice(0, count);
    if (this.droppedSteps < this.#nextWarning) return;
    this.#nextWarning = 2 * this.droppedSteps;
    const limit = `More than maxMegabytes, ${maxMegabytes}, of steps wait for the server.`;
    onWarning(`${limit} The oldest ${this.droppedSteps} are dropped so far.`);
  }

  /** Has all that waits sent. The work starts only after the caller's own code, so it never delays an action. */
  hurry() {
    this.#due = this.#added;
    this.#unhurriedSteps = 0;
    if (this.#sending) return;
    this.#sending = true;
    queueMicrotask(() => this.#send());
  }

  /** Whether every trajectory up to that place is answered, or dropped. */
  #isPast(place) {
    return !((this.#upload ?? this.#waiting[0])?.place <= place);
  }

  #pack() {
    const { max_steps, max_bytes } = this.#limits();
    let count = 0,
      steps = 0,
      bytes = 128;
    for (const next of this.#waiting) {
      if (count && (steps + next.steps > max_steps || bytes + next.json.length > max_bytes)) break;
      count += 1;
      steps += next.steps;
      bytes += next.json.length + 1;
    }
    const taken = this.#waiting.splice(0, count);
    for (const { json } of taken) this.#bytes -= json.length;
    const trajectories = taken.map(({ json }) => json).join(",");
    const body = `{"client":"${this.#client}","number":${++this.#number},"trajectories":[${trajectories}]}`;
    return { body, steps, place: taken[0].place };
  }

  async #send() {
    const server = this.#server;
    while (!server.stopped && !this.#isPast(this.#due)) {
      const { body, steps } = (this.#upload ??= this.#pack());
      const post = () =>
        server.request("v1/steps", { method: "POST", body, headers: { "Content-Type": "application/json" } });
      try {
        const answer = await server.persist(post, ({ status }) => status === 413 || status === 422);
        if (!answer) break;
        this.serverVersion = answer.body.version;
      } catch (error) {
        // The server would refuse it again, and so hold up every later step.
        this.droppedSteps += steps;
        this.#refusal = `${steps} steps are dropped, since ${error.message}`;
        this.#options.onWarning(this.#refusal);
      }
      this.#upload = null;
      server.changes.notify();
    }
    this.#sending = false;
  }

  async flush() {
    const server = this.#server,
      place = this.#added,
      { timeoutSeconds } = this.#options;
    this.hurry();
    while (!this.#isPast(place)) {
      const upload = this.#upload ?? this.#waiting[0];
      // The time starts again with each answer, since a long queue may take longer than the timeout.
      if (server.stopped || !(await server.changes.until(() => this.#isPast(upload.place), timeoutSeconds))) {
        const steps = this.#waiting.reduce((sum, each) => sum + each.steps, this.#upload?.steps ?? 0);
        throw new Error(`${steps} steps still wait for the server. ${server.fault ?? "It has not answered."}`);
      }
    }
    const refusal = this.#refusal;
    this.#refusal = null;
    if (refusal) throw new Error(refusal);
  }
}

// --------------------------------------------------------------------------------------- The actor and the agent

class Actor {
  #shared;
  #number;
  #episode = 0;
  #firstStep = 0;
  #earlierReward = 0;
  #steps = []; // Those that the uploader has not got. All but the newest have their rewards, and share a policy.
  #warned = false;
  #control = { cut: () => this.#cut(), abandon: () => this.#finish({}) };

  /** `shared` has the agent's present policy, its uploader, its options and its actors that are in an episode. */
  constructor(shared, number) {
    this.#shared = shared;
    this.#number = number;
  }

  #check(options, names) {
    if (this.#shared.closed) throw new Error("The agent is closed. Connect again.");
    checkOptions(options, names);
    if (options.reward !== undefined) checkReward(options.reward);
  }

  act(observation, options = {}) {
    this.#check(options, ["reward", "mask"]);
    const { reward = 0, mask } = options;
    const {
      policy,
      playing,
      options: { random, onWarning },
    } = this.#shared;
    const last = this.#steps.at(-1);
    const input = flatten(observation, policy.described.observation, "observation");
    const step = policy.step(input, policy.readMask(mask, input), last, random);
    this.#steps.push(step);
    if (last) {
      last.reward = reward;
      if (last.policy !== policy || this.#steps.length > policy.longestTrajectory) this.#cut();
    } else {
      playing.add(this.#control);
      if (reward && !this.#warned) {
        this.#warned = true;
        onWarning("A reward with an episode's first action belongs to no action, and is ignored.");
      }
    }
    return nest(step.action, policy.described.action);
  }

  end(options = {}) {
    this.#check(options, ["reward", "truncated", "finalObservation"]);
    const { reward = 0, truncated = false, finalObservation } = options;
    const last = this.#steps.at(-1);
    if (!last) throw new RangeError("This episode has no action yet. Call act first.");
    if (![true, false, 1, 0].includes(truncated)) throw new RangeError("truncated must be true or false.");
    // Nothing is learned from a terminal observation, so one that lies outside its space is left out.
    const leaves = last.policy.described.observation;
    const final = finalObservation == null ? null : flatten(finalObservation, leaves, "finalObservation", truncated);
    last.reward = reward;
    this.#finish({ terminated: !truncated, truncated: Boolean(truncated), final_observation: final });
  }

  /** Hands over all steps but the newest, whose observation is what they led to. */
  #cut() {
    if (this.#steps.length < 2) return;
    const newest = this.#steps.pop(),
      earlier = this.#steps;
    this.#steps = [newest];
    this.#handOver(earlier, { final_observation: newest.input, final_mask: newest.mask });
  }

  #finish(ending) {
    this.#handOver(this.#steps.splice(0), ending);
    this.#episode += 1;
    this.#firstStep = this.#earlierReward = 0;
    this.#shared.playing.delete(this.#control);
  }

  #handOver(steps, ending) {
    const { described, network } = steps[0].policy;
    const column = (name) => steps.map((step) => step[name]);
    const everything = steps.find((step) => step.mask)?.mask.map(() => 1);
    const trajectory = {
      actor: this.#number,
      episode: this.#episode,
      first_step: this.#firstStep,
      earlier_reward: this.#earlierReward,
      model: described.model,
      version: described.version,
      observations: column("input"),
      actions: column("action"),
      rewards: column("reward"),
      ...(described.explore && { samples: column("sample"), log_probs: column("logProb") }),
      ...(everything && { masks: steps.map((step) => step.mask ?? everything) }),
      ...(network.carrySize && { carries: column("carry"), final_carry: steps.at(-1).nextCarry }),
      ...ending,
    };
    this.#firstStep += steps.length;
    for (const step of steps) this.#earlierReward += step.reward;
    this.#shared.uploader.add(trajectory);
  }
}

class Agent {
  #server;
  #shared;
  #timer;
  #actors = 0;

  constructor(server, policy, options) {
    const uploader = new Uploader(server, () => this.#shared.policy.described, options);
    this.#server = server;
    this.#shared = { policy, uploader, options, playing: new Set(), closed: false };
    this.#timer = setInterval(() => this.#sendAll(), 1000 * SEND_SECONDS);
    this.#followPolicy();
  }

  get version() {
    return this.#shared.policy.described.version;
  }

  get droppedSteps() {
    return this.#shared.uploader.droppedSteps;
  }

  newActor() {
    if (this.#shared.closed) throw new Error("The agent is closed. Connect again.");
    return new Actor(this.#shared, this.#actors++);
  }

  #sendAll() {
    for (const actor of this.#shared.playing) actor.cut();
    this.#shared.uploader.hurry();
  }

  /** An action reads the policy once, and nothing else runs meanwhile, so one assignment swaps it safely. */
  async #followPolicy() {
    const server = this.#server,
      shared = this.#shared;
    let tag = shared.policy.tag,
      complaint = null;
    while (!shared.closed) {
      const ask = () => server.request(`v1/policy?wait=${POLL_SECONDS}`, { headers: { "If-None-Match": tag } });
      const answer = await server.persist(ask);
      if (!answer) continue;
      try {
        tag = answer.tag;
        const policy = readPolicy(answer);
        if (!policy.hasSpacesOf(shared.policy))
          throw new Error("The server's policy now has other spaces. Connect again.");
        shared.policy = policy;
        server.changes.notify();
      } catch (error) {
        if (error.message !== complaint) shared.options.onWarning(`${error.message} The last policy stays in use.`);
        complaint = error.message;
        await server.changes.until(() => server.stopped, SEND_SECONDS);
      }
    }
  }

  async flush() {
    const { uploader } = this.#shared;
    this.#sendAll();
    await uploader.flush();
    const isCurrent = () => this.#shared.closed || this.version >= uploader.serverVersion;
    await this.#server.changes.until(isCurrent, SECONDS_FOR_A_POLICY);
  }

  async close() {
    const shared = this.#shared;
    shared.closed = true;
    clearInterval(this.#timer);
    for (const actor of shared.playing) actor.abandon();
    this.#server.stopped = false; // An earlier call may have given up on steps that can be sent now.
    try {
      await shared.uploader.flush();
    } finally {
      this.#server.stop();
    }
  }
}

function readPolicy({ body, tag }) {
  if (!tag) throw new Error("The policy came without its ETag. Have any proxy pass that header on.");
  return new Policy(body, tag);
}

export async function connect(url, given = {}) {
  checkOptions(given, ["token", "timeoutSeconds", "maxMegabytes", "onWarning", "random"]);
  const { token, timeoutSeconds = 30, maxMegabytes = 64, random = Math.random } = given;
  for (const [name, value] of Object.entries({ timeoutSeconds, maxMegabytes })) {
    if (typeof value !== "number" || !(value > 0)) throw new RangeError(`${name} must be a number above 0.`);
  }
  // The handler runs on its own, so that an error in it cannot interrupt an action or an upload.
  const warn = given.onWarning ?? ((message) => console.warn(`RelayRL: ${message}`));
  const onWarning = (message) => queueMicrotask(() => warn(message));
  const server = new Server(url, token, onWarning);
  let fault = null;
  const giveUp = () => {
    fault = server.fault;
    server.stop();
  };
  const timer = setTimeout(giveUp, Math.min(1000 * timeoutSeconds, 2 ** 31 - 1));
  try {
    // The server may still be starting. Any answer but a proxy's "unavailable" shows that waiting will not help.
    const answer = await server.persist(
      () => server.request("v1/policy"),
      ({ status }) => status && status < 502,
    );
    if (!answer) throw new Error(fault ?? `The server has not answered within ${timeoutSeconds} s.`);
    return new Agent(server, readPolicy(answer), { timeoutSeconds, maxMegabytes, random, onWarning });
  } finally {
    clearTimeout(timer);
  }
}
