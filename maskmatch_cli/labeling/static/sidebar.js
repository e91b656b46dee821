// What is always in view: the error, how it has moved, and the labels of each class.

import { $, counted, element, number, redraw, setText, span } from "./dom.js";
import { state } from "./server.js";

export const CLASS_KEYS = [..."1234567890"];

export function drawSidebar(onChoose, onEdit) {
  drawError();
  drawTrend();
  setText($("totals"), `${number(state.counts.labeled)} of ${number(state.counts.all)}`);
  $("missed").hidden = !state.counts.missed;
  setText($("missed"), `Missed a class? See ${counted(state.counts.missed, "image")}`);
  const rows = $("classes");
  redraw(rows, state.classes.map(({ name }) => name), () => state.classes.map(({ name }, at) => {
    const key = element("kbd", {}, CLASS_KEYS[at] ?? "");
    const choose = element("button", { className: "choose", onclick: () => onChoose(name) }, key, span("cut", name), span("count", ""));
    const edit = element("button", { className: "edit", ariaLabel: `Edit ${name}`, onclick: () => onEdit(name) }, "⋯");
    return element("li", {}, choose, edit);
  }));
  const most = Math.max(1, ...state.classes.map(({ labels }) => labels));
  state.classes.forEach(({ name, labels, tests }, at) => {
    const row = rows.children[at];
    row.style.setProperty("--share", `${(100 * labels) / most}%`);
    row.title = `${name}: ${counted(labels, "label")} for training, ${number(tests)} for testing`;
    setText(row.querySelector(".count"), number(labels));
  });
}

function drawError() {
  const { estimate, measured } = state;
  // A small sample says less than the estimate does, so it leads only once its interval is the narrower one.
  const width = (error) => (error ? error[2] - error[1] : Infinity);
  const isMeasured = width(measured) < width(estimate);
  const [value, low, high] = (isMeasured ? measured : estimate) ?? [];
  setText($("error-title"), isMeasured ? "Measured error" : "Estimated error");
  setText($("error-value"), value === undefined ? "–" : `${value.toFixed(1)}%`);
  const link = (text) => element("a", { href: "#measure" }, text);
  const sample = counted(state.counts.measured, "random image");
  redraw($("error-note"), [estimate, measured, sample, state.classes.length > 1], () => {
    if (state.classes.length < 2) return ["Label images of two classes to start."];
    if (value === undefined) return ["These labels cannot tell it yet. Label three of each class one by one, or ", link("Measure"), " it."];
    const interval = `Likely ${Math.floor(low)} to ${Math.ceil(high)}%`;
    if (isMeasured) return [`${interval}, from ${sample}.`];
    if (measured) return [`${interval}, from your labels. Measured: ${measured[0].toFixed(1)}% on ${sample}.`];
    return [`${interval}, from your labels alone. `, link("Measure"), " it to be sure."];
  });
}

function drawTrend() {
  const { history } = state;
  $("trend").toggleAttribute("hidden", history.length < 2);
  if (history.length < 2) return;
  const [first, last] = [history[0], history.at(-1)];
  const highest = Math.max(1, ...history.map(([, error]) => error));
  const points = history.map(([labels, error]) => [100 * (labels - first[0]) / (last[0] - first[0]), 32 - 32 * error / highest]);
  $("trend").lastElementChild.setAttribute("points", points.join(" "));
  setText($("trend-title"), `Estimated error: ${first[1]}% with ${first[0]} labels, ${last[1]}% with ${last[0]}`);
}
