// Runs each line of standard input as the body of an async function, and prints a line with what it returned or threw.
// Lines share `held`. So a test can start and kill servers between the steps of one client's life.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { connect } from "../../clients/js/relayrl.mjs";
import { seeded } from "./cartpole.mjs";

const AsyncFunction = (async () => {}).constructor;
const names = { assert, connect, seeded, held: {} };
for await (const line of createInterface({ input: process.stdin })) {
  try {
    const value = await new AsyncFunction(...Object.keys(names), JSON.parse(line))(...Object.values(names));
    console.log(JSON.stringify({ value: value ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.stack }));
  }
}
