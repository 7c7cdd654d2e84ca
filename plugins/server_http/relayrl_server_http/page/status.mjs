// Shows GET /v1/status, and sets the pin. Callers choose the tags, so nothing here is ever parsed as markup.

import { element, figure, plot } from "./plot.mjs";

const SECONDS_BETWEEN_LOOKS = 2;
const SECONDS_TO_ANSWER = 10;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const date = (time) => new Date(1000 * time).toLocaleString();
let timer, newest;

async function request(path, token, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const answer = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(1000 * SECONDS_TO_ANSWER) });
  const body = answer.headers.get("Content-Type") === "application/json" ? await answer.json() : null;
  if (answer.ok) return body;
  throw Object.assign(new Error(body?.detail ?? `The answer was ${answer.status}.`), { status: answer.status });
}

function showCard(id, text, note, isAlarm = false) {
  byId(id).replaceChildren(text, element("small", note));
  byId(id).classList.toggle("alarm", isAlarm);
}

function showRows(id, rows) {
  byId(id).replaceChildren(...rows.map((row) => element("tr", ...row.map((text) => element("td", text)))));
}

function showCards({ model, pin, learner, decisions, closed, mean_reward, refusals, stats }) {
  const lost = (stats.late_rewards ?? 0) + (stats.unmatched_rewards ?? 0);
  const refused = Object.values(refusals).reduce((sum, count) => sum + count, 0);
  showCard("model", `version ${model.version}`, pin?.share === 1 ? "pinned" : (model.id ?? ""));
  if (learner) {
    showCard("learner", learner.state, learner.detail ?? `at version ${learner.version}`, Boolean(learner.detail));
    showCard("lag", `${Math.round(learner.lag_seconds)} s`, `batches waiting: ${figure(stats.queue_depth)}`);
  } else {
    showCard("learner", "none", "this server only acts");
    showCard("lag", "–", "");
  }
  showCard("decisions", figure(decisions), `${figure(stats.open_decisions ?? 0)} open`);
  showCard("reward", figure(mean_reward), `of ${figure(closed)} closed` + (lost ? `; lost rewards: ${figure(lost)}` : ""));
  showCard("refusals", figure(refused), Object.keys(refusals).join(", "), refused > 0);
}

function showPin({ pin, earlier }) {
  const whom = pin?.share < 1 ? `${figure(100 * pin.share)}% of the keys` : "all callers";
  byId("pinned").textContent = pin
    ? `The model of step ${figure(pin.steps)}, version ${pin.version}, acts for ${whom} since ${date(pin.since)}.`
    : "Nothing is pinned.";
  byId("pinned").classList.toggle("alarm", Boolean(pin));

  const menu = byId("steps");
  const options = earlier.map((each) => new Option(`step ${figure(each.steps)}, ${date(each.time)}`, each.steps));
  options.push(new Option("the latest", '"latest"'));
  options.reverse();
  const valuesOf = (list) => Array.from(list, (option) => option.value).join();
  if (valuesOf(options) === valuesOf(menu.options)) return; // Replacing the options would close an open menu.
  const chosen = menu.value;
  menu.replaceChildren(...options);
  if (chosen) menu.value = chosen;
}

function showPlots(status) {
  const { periods, period_seconds, started, time } = status;
  const draw = (id, series) => plot(byId(`${id}-plot`), periods.map((period) => period.time), series);
  const line = (label, read) => ({ label, values: periods.map(read) });
  // The first and the last period may be only partly over.
  const length = (period) => Math.min(period.time + period_seconds, time) - Math.max(period.time, started);
  const rate = (count, period) => (length(period) >= 1 ? count / length(period) : null);
  const each = (field, read) =>
    Object.entries(status[field])
      .sort((a, b) => b[1] - a[1])
      .map(([name]) => line(name, (period) => read(period[field][name], period)));
  const tagLine = ({ name, value }) =>
    line(`${name} = ${value}`, ({ tags }) => tags.find((t) => t.name === name && t.value === value)?.mean_reward);

  draw("decisions", [line("decisions", (period) => rate(period.decisions, period))]);
  const sides = ["pinned", "unpinned"].map((side) => line(side, (period) => period[side].mean_reward));
  draw("reward", status.pinned.closed ? sides : [line("all", (period) => period.mean_reward)]);
  draw("tags", status.tags.map(tagLine));
  draw("shares", each("action_shares", (share, period) => (period.decisions ? (share ?? 0) : null)));
  draw("means", each("action_means", (mean) => mean));
  draw("refusals", each("refusals", (count, period) => rate(count ?? 0, period)));
  byId("means").hidden = !Object.keys(status.action_means).length;
  byId("shares").hidden = !byId("means").hidden && !Object.keys(status.action_shares).length;
}

function show(status) {
  showCards(status);
  showPin(status);
  showPlots(status);
  showRows("tags", status.tags.map((tag) => [tag.name, tag.value, figure(tag.closed), figure(tag.mean_reward)]));
  showRows("stats", Object.entries(status.stats).map(([name, value]) => [name, figure(value)]));
}

async function refresh() {
  clearTimeout(timer);
  const token = sessionStorage.getItem("token");
  const asked = (newest = request(`v1/status?seconds=${byId("span").value}`, token));
  const [status, error] = await asked.then((body) => [body, null], (cause) => [null, cause]);
  if (asked !== newest) return;

  const needsToken = error?.status === 401;
  byId("sign-in").hidden = !needsToken;
  byId("problem").hidden = !error || (needsToken && !token);
  byId("problem").textContent = needsToken
    ? `That token does not open the status. ${error.message}`
    : `The server does not answer, so these figures are old. ${error?.message}`;
  main.hidden = needsToken || (main.hidden && !status);
  main.classList.toggle("stale", Boolean(error));
  if (!needsToken) timer = setTimeout(refresh, 1000 * SECONDS_BETWEEN_LOOKS);
  if (status) show(status);
}

byId("span").addEventListener("change", refresh);

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim()); // The browser forgets it when the tab closes.
  byId("token").value = "";
  refresh();
});

byId("pin").addEventListener("submit", async (event) => {
  event.preventDefault();
  const pin = { steps: JSON.parse(byId("steps").value || "null"), share: byId("share").value / 100 };
  const options = event.submitter.id === "put" ? { method: "PUT", body: JSON.stringify(pin) } : { method: "DELETE" };
  const done = request("v1/pin", byId("admin").value.trim(), options);
  byId("outcome").value = await done.then(() => "", (error) => error.message);
  refresh();
});

refresh();
