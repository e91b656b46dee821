// Review: labels that look wrong, beside their nearest labelled images. A settled row stays in its place.

import { $, element, fillTile, keyButton, span, tileOf } from "./dom.js";
import { ask, edit, state } from "./server.js";

let rows = [];
let current = 0;
let loadedAt;

async function load() {
  loadedAt = `${state.revision} ${state.version}`;
  rows = (await ask("review")).map(rowOf);
  $("suspects").replaceChildren(...rows);
  $("review").classList.toggle("is-empty", !rows.length);
  focus(0);
}

function rowOf(card, at) {
  const other = card.suggested.map(([name]) => name).find((name) => name !== card.label);
  const verdict = element("div", { className: "verdict" },
    element("p", { className: "name", title: card.name }, card.name),
    keyButton("enter", "↵", "primary", span("cut", `Change to ${other}`)),
    keyButton("k", "K", "", span("cut", `Keep ${card.label}`)),
    keyButton("c", "C", "", "Another class"),
    keyButton("z", "Z", "", "Zoom"));
  const neighbours = element("div", { className: "tiles" }, element("h2", {}, "Labelled images like it"));
  const row = element("article", { className: "suspect", onclick: () => focus(at), card, other }, tileOf(card), verdict, neighbours);
  inView.observe(row);
  return row;
}

const inView = new IntersectionObserver(async (entries) => {
  for (const { target: row } of entries.filter(({ isIntersecting }) => isIntersecting)) {
    inView.unobserve(row);
    row.lastChild.append(...(await ask(`neighbours/${row.card.image}`).catch(() => [])).map(tileOf));
  }
});

function focus(at) {
  current = Math.max(Math.min(at, rows.length - 1), 0);
  rows.forEach((row, place) => row.classList.toggle("current", place === current));
  rows[current]?.scrollIntoView({ block: "nearest" });
}

async function settle(body) {
  const row = rows[current];
  await edit(body);
  fillTile(row.firstChild, (await ask("cards", [row.card.image]))[0]);
  row.classList.add("settled");
  focus(current + 1);
}

const image = () => rows[current]?.card.image;

export const review = {
  // Only an empty list is filled without being asked, as nothing can move then.
  draw: () => !rows.length && state.counts.review && loadedAt !== `${state.revision} ${state.version}` && load(),
  enter: load,
  undone: () => ((rows = []), load()),
  image,
  label: (name, create) => settle({ kind: "label", images: { [name]: [image()] }, chosen: "picked", create }),
  mark: (kind) => (kind === "skip" ? focus(current + 1) : settle({ kind, images: [image()] })),
  keys: {
    enter: () => rows.length && review.label(rows[current].other),
    k: () => rows.length && review.mark("keep"),
    arrowup: () => focus(current - 1),
    arrowdown: () => focus(current + 1),
  },
};
