// Label: the most useful images, one at a time.

import { $, counted, element, emptyTile, fillTile, keyButton, percent, pictureOf, redraw, setPicture, setText, span, tileOf, toast } from "./dom.js";
import { ask, edit, inTurn, state } from "./server.js";

// A key that is pressed this soon after a change was meant for what was shown before it.
const REACTION_MILLISECONDS = 300;
const SUGGESTION_KEYS = [["enter", "↵"], ["q", "Q"], ["w", "W"]];

let focused; // the image in focus, which need not be the queue's first
let shown = {};
let imageChangedAt = -Infinity;
let suggestionChangedAt = [];
let neighboursFor;

const card = () => state.queue.find(({ image }) => image === focused) ?? state.queue[0];

function justChanged(...times) {
  const recent = times.some((time) => performance.now() - time < REACTION_MILLISECONDS);
  if (recent) toast("That changed just as you pressed the key. Press it again.");
  return recent;
}

function draw(byUser) {
  const now = card();
  $("label").classList.toggle("is-empty", !now);
  if (!now) {
    shown = {};
    setText($("label-empty"), state.learning ? "Choosing the next images" : "No image is left to label");
    setText($("unskip"), `Bring back ${counted(state.counts.skipped, "skipped image")}`);
    $("unskip").hidden = !state.counts.skipped;
    return;
  }
  const names = now.suggested.map(([name]) => name);
  if (byUser) [imageChangedAt, suggestionChangedAt] = [-Infinity, []];
  else if (shown.image !== undefined && shown.image !== now.image) imageChangedAt = performance.now();
  else shown.names?.forEach((name, rank) => name !== names[rank] && (suggestionChangedAt[rank] = performance.now()));
  shown = { image: (focused = now.image), names };

  setPicture($("label-picture"), now.image, "medium");
  setText($("label-name"), ($("label-name").title = now.name));
  drawSuggestions(now.suggested);
  drawQueue();
  drawNeighbours(now.image);
}

function drawSuggestions(suggested) {
  redraw($("suggestions"), suggested.length, () => {
    const buttons = suggested.map((_, rank) => keyButton(...SUGGESTION_KEYS[rank], rank ? "" : "primary", span("cut", ""), span("", "")));
    const hint = element("p", {}, "Suggestions begin once two classes have a label.");
    return buttons.length ? buttons : [keyButton("c", "C", "primary", "Name this image's class"), hint];
  });
  suggested.forEach(([name, confidence], rank) => {
    const [text, share] = $("suggestions").children[rank].children;
    setText(text, name);
    setText(share, percent(confidence));
  });
}

function drawQueue() {
  const old = new Map([...$("queue").children].map((tile) => [tile.image, tile]));
  redraw($("queue"), state.queue.map(({ image }) => image), () => state.queue.map(({ image }) => {
    if (old.has(image)) return old.get(image);
    new Image().src = pictureOf(image, "medium"); // so that it is there when its turn comes
    return Object.assign(emptyTile(), { image, onclick: () => focus(image) });
  }));
  state.queue.forEach((one, at) => fillTile($("queue").children[at], one).classList.toggle("current", one.image === focused));
}

async function drawNeighbours(image) {
  const key = `${image} ${state.revision}`;
  if (neighboursFor === key) return;
  neighboursFor = key;
  const cards = await ask(`neighbours/${image}`).catch(() => []); // the banner tells of a lost server
  if (neighboursFor === key) $("label-neighbours").replaceChildren(...cards.map(tileOf));
}

function focus(image) {
  focused = image;
  draw(true);
}

const move = (step) => () => card() && focus(state.queue[state.queue.indexOf(card()) + step]?.image ?? focused);

const take = (rank) => () => {
  const name = card()?.suggested[rank]?.[0];
  return name !== undefined && !justChanged(suggestionChangedAt[rank]) && label.label(name);
};

$("unskip").onclick = () => inTurn(() => edit({ kind: "unskip" }));

export const label = {
  draw,
  image: () => card()?.image,
  label: (name, create) => !justChanged(imageChangedAt) && edit({ kind: "label", images: { [name]: [focused] }, chosen: "picked", create }),
  mark: (kind) => !justChanged(imageChangedAt) && edit({ kind, images: [focused] }),
  undone: () => (focused = undefined),
  keys: {
    ...Object.fromEntries(SUGGESTION_KEYS.map(([key], rank) => [key, take(rank)])),
    arrowleft: move(-1),
    arrowright: move(1),
  },
};
