// Small helpers for building the page. Names of files and classes enter it only as text nodes and attributes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const span = (className, text) => element("span", { className }, text);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const pictureOf = (image, size) => `picture/${size}/${image}`;

// Leaves a node alone if `value` is as it was, so that a redraw takes away neither focus nor a click in progress.
export function redraw(node, value, children) {
  const key = JSON.stringify(value);
  if (node.drawn !== key) node.replaceChildren(...children());
  node.drawn = key;
}

export function setText(node, text) {
  redraw(node, text, () => [text]);
}

export function setPicture(node, image, size) {
  if (node.getAttribute("src") === pictureOf(image, size)) return;
  node.removeAttribute("src"); // or the last picture would stay until this one has loaded
  node.src = pictureOf(image, size);
  node.dataset.image = image;
}

export function setProgress(bar, { done = 0, total = 0 } = {}) {
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export function keyButton(key, shown, className, ...children) {
  const button = element("button", { className }, ...children, element("kbd", {}, shown));
  button.dataset.key = key;
  return button;
}

export function emptyTile() {
  const caption = element("figcaption", {}, span("cut", ""), span("", ""));
  return element("figure", { className: "tile" }, element("img", { alt: "", draggable: false }), caption);
}

const SET_ASIDE = { ignore: "Ignored", unknown: "Unknown" };

// Shows the card's label, or else its suggestion.
export function fillTile(tile, card) {
  const [name, confidence] = card.suggested[0] ?? ["", null];
  const [text, detail] = tile.lastChild.children;
  setPicture(tile.firstChild, card.image, "small");
  setText(text, (text.title = SET_ASIDE[card.split] ?? (card.label || name)));
  setText(detail, card.label ? card.split || "✓" : confidence === null ? "" : percent(confidence));
  tile.classList.toggle("labeled", Boolean(card.label) && !(card.split in SET_ASIDE));
  tile.classList.toggle("set-aside", card.split in SET_ASIDE);
  tile.title = card.name;
  return tile;
}

export const tileOf = (card) => fillTile(emptyTile(), card);

let toastTimer;

export function toast(text, isProblem = false) {
  $("toast").textContent = text;
  $("toast").classList.toggle("problem", isProblem);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").replaceChildren(), isProblem ? 8000 : 1500 + 50 * text.length);
}
