/** A value of a space: a number, an array (nested or flat), or the object or array of a Dict or a Tuple. */
export type Value = number | boolean | ArrayLike<Value> | { readonly [key: string]: Value };

export interface ConnectOptions {
  /** The server's `token`, if it has one. */
  token?: string;
  /** How long `connect`, `flush` and `close` wait for a server that is away. The default is 30. */
  timeoutSeconds?: number;
  /** The steps that may wait for the server, as JSON. Past this, the oldest are dropped. The default is 64. */
  maxMegabytes?: number;
  /** Hears of an absent server, and of steps that were dropped or refused. The default is `console.warn`. */
  onWarning?: (message: string) => void;
  /** Gives the numbers from 0 up to 1 that actions are drawn with. The default is `Math.random`. */
  random?: () => number;
}

export interface Actor<Observation = Value, Action = any> {
  /**
   * The next action, at once. `reward` is what the previous action earned. `mask` has a flag for each option of
   * each choice, which is set where it is allowed. For bad input it throws a RangeError, and records nothing.
   */
  act(observation: Observation, options?: { reward?: number; mask?: ArrayLike<number | boolean> | null }): Action;
  /** Ends the episode. A truncated one needs its `finalObservation` for its last step to be learned from. */
  end(options?: { reward?: number; truncated?: boolean; finalObservation?: Observation }): void;
}

export interface Agent<Observation = Value, Action = any> {
  /** Of the policy that the next action will come from. */
  readonly version: number;
  /** The steps that will never reach the server: those past `maxMegabytes`, and any that it refused. */
  readonly droppedSteps: number;
  /** An actor plays one episode at a time. Make one for each player. */
  newActor(): Actor<Observation, Action>;
  /**
   * Resolves once the server has stored every step that has its reward, and the policy that it then had is in use.
   * It rejects if the server stays away, which loses nothing, or if it has refused steps since the last call.
   */
  flush(): Promise<void>;
  /** Sends unfinished episodes too, flushes, and ends the background work. If it rejects, it can be called again. */
  close(): Promise<void>;
}

/** Fetches the policy from `relayrl serve http` at this address. */
export function connect<Observation = Value, Action = any>(
  url: string | URL,
  options?: ConnectOptions,
): Promise<Agent<Observation, Action>>;
