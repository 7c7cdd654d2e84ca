// Learns to walk to a door, over HTTP and with no dependencies: node corridor.mjs [URL]

const server = process.argv[2] ?? "http://127.0.0.1:8000";

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const answer = await fetch(server + path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.status === 204 ? null : answer.json();
}

async function play(actor) {
  const door = Math.random() < 0.5 ? -3 : 3;
  let place = 0;
  for (let step = 0; step < 4 && place !== door; step++) {
    const { action } = await post(`${actor}/actions`, { observation: [place, door], reward: 0, step });
    place += action === 1 ? 1 : -1;
  }
  await post(`${actor}/end`, { reward: place === door ? 1 : 0 });
  return place === door;
}

const actor = `/v1/actors/${(await post("/v1/actors", {})).id}`;
let wins = 0;
for (let games = 100; games <= 5000 && wins < 90; games += 100) {
  wins = 0;
  for (let game = 0; game < 100; game++) wins += await play(actor);
  console.log(`After ${games} games it wins ${wins}%.`);
}
await fetch(server + actor, { method: "DELETE" });
process.exitCode = wins < 90 ? 1 : 0;
