// Train: the ordinary `train` command, with its progress and its result.

import { $, element, redraw, setProgress, setText } from "./dom.js";
import { accept, ask, inTurn, state } from "./server.js";

const WORDS = {
  stopping: "Saving and stopping",
  stopped: "Stopped. With the same labels, Train goes on from there.",
  failed: "Training failed. The message is below.",
  done: "Done.",
};

const isReady = () => state.trainable;
const isBusy = () => ["running", "stopping"].includes(state.training.state);
let lastPhase;

function draw() {
  const { state: phase, progress, log, command, result = [], next = [], report } = state.training;
  const running = progress ? `${progress.title} ${progress.text}` : "Starting";
  const idle = isReady() ? "" : "Label images of at least two classes first.";
  setText($("train-state"), phase === "running" ? running : WORDS[phase] ?? idle);
  $("start").disabled = isBusy() || !isReady();
  $("stop").hidden = phase !== "running";
  $("train-bar").hidden = !isBusy();
  setProgress($("train-bar"), progress?.done === progress?.total ? {} : progress);
  $("train-result").hidden = phase !== "done";
  redraw($("result-lines"), result, () => result.map((line) => element("p", {}, line)));
  $("report").hidden = !report;
  setText($("next-commands"), next.join("\n"));
  $("train-details").hidden = !command;
  setText($("train-log"), [command, "", ...log].join("\n"));
  if (phase === "failed" && lastPhase !== phase) $("train-details").open = true;
  lastPhase = phase;
}

async function start() {
  if (isReady() && !isBusy()) accept(await ask("train", { effort: $("train-form").elements.effort.value }));
}

$("train-form").onsubmit = (event) => {
  event.preventDefault();
  inTurn(start);
};
$("stop").onclick = () => inTurn(async () => accept(await ask("stop", {})));

export const train = { draw, keys: { enter: start } };
