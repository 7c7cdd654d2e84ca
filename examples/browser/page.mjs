// Connects to the learner, runs the game's clock, and draws.

import { Game, TICKS_A_SECOND } from "./game.mjs";
import { connect } from "./relayrl.mjs";

const element = (id) => document.getElementById(id);
const show = (id, text) => (element(id).textContent = text);
const field = element("field"),
  chart = element("chart");
const COLOURS = { player: "#5ec8ff", hunter: "#ff6b6b", coin: "#ffd75e", faint: "#8a93a6" };

function drawLine(pen, points, colour) {
  pen.strokeStyle = colour;
  pen.beginPath();
  for (const { x, y } of points) pen.lineTo(x, y);
  pen.stroke();
}

function drawField({ player, coin, hunters }) {
  const pen = field.getContext("2d"),
    half = field.width / 2;
  pen.setTransform(0.95 * half, 0, 0, 0.95 * half, half, half);
  pen.clearRect(-2, -2, 4, 4);
  pen.lineWidth = 0.008;
  const dot = ({ x, y }, radius, colour) => {
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  };
  for (const hunter of hunters) {
    drawLine(pen, hunter.trail, `${COLOURS.hunter}66`);
    dot(hunter, 0.025, COLOURS.hunter);
  }
  dot(coin, 0.03, COLOURS.coin);
  dot(player, 0.04, COLOURS.player);
}

/** From 25% at the bottom to 100% at the top. Hunters that thrust at random score 50%. */
function drawChart(aims) {
  const pen = chart.getContext("2d"),
    { width, height } = chart;
  const up = (share) => 2 + ((1 - share) / 0.75) * (height - 4);
  pen.clearRect(0, 0, width, height);
  pen.lineWidth = 1;
  drawLine(
    pen,
    [
      { x: 0, y: up(0.5) },
      { x: width, y: up(0.5) },
    ],
    COLOURS.faint,
  );
  pen.fillStyle = COLOURS.faint;
  pen.font = "12px sans-serif";
  pen.fillText("chance", width - 48, up(0.5) + 15);
  pen.lineWidth = 2;
  drawLine(
    pen,
    aims.map((share, n) => ({ x: (n * width) / Math.max(aims.length - 1, 30), y: up(share) })),
    COLOURS.hunter,
  );
}

function play(agent) {
  const game = new Game(agent);
  field.onpointermove = ({ offsetX, offsetY }) => {
    game.pointer = {
      x: ((2 * offsetX) / field.clientWidth - 1) / 0.95,
      y: ((2 * offsetY) / field.clientHeight - 1) / 0.95,
    };
  };
  field.onpointerleave = () => (game.pointer = null);

  let version = -1;
  setInterval(() => {
    for (let tick = 0; tick < Number(element("speed").value); tick++) game.tick();
    drawField(game);
    drawChart(game.aims);
    if (agent.version !== version) show("status", "The hunters are learning.");
    show("version", (version = agent.version));
    for (const name of ["coins", "catches", "steps"]) show(name, game[name].toLocaleString("en"));
    if (game.aims.length) show("aim", `${Math.round(100 * game.aims.at(-1))}%`);
  }, 1000 / TICKS_A_SECOND);
}

try {
  const { learner } = await (await fetch("settings.json")).json();
  play(await connect(learner, { onWarning: (message) => show("status", message) }));
} catch (error) {
  show("status", error.message);
}
