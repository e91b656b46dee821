// Browse: a grid by class, to confirm or move many images at once. Its order changes only when the user asks.

import { $, counted, element, emptyTile, fillTile, number, redraw, setText, toast } from "./dom.js";
import { Grid } from "./grid.js";
import { ask, edit, inTurn, state } from "./server.js";

const SEARCH_DELAY_MILLISECONDS = 200;

let list = { images: [], under: [], classes: [] };
let listedAt = 0; // the revision that `list` is from
let like = null;
let cursor = null; // a place in the list
let anchor = 0;
// By place, the class that the image was shown under when it was selected. Confirm gives it that class.
const selected = new Map();
let fetching = false;
let searchTimer;

const grid = new Grid($("grid"), makeCell, drawCells);
const stamp = () => `${state.revision} ${state.version}`;
const classAt = (place) => list.classes[list.under[place]] ?? "";
const chosen = () => (selected.size ? selected : new Map(cursor === null ? [] : [[cursor, classAt(cursor)]]));

async function load() {
  if ($("order").value !== "like") like = null;
  const filters = { show: $("show").value, name: $("class-filter").value, search: $("search").value, search_in: $("search-in").value, like };
  listedAt = state.revision;
  list = await ask("browse", like === null ? { ...filters, order: $("order").value } : filters);
  [cursor, anchor] = [null, 0];
  selected.clear();
  $("browse").classList.toggle("is-empty", !list.images.length);
  grid.reset(list.images.length);
  drawCells();
}

function makeCell(place) {
  const onclick = (event) => inTurn(() => (event.shiftKey ? selectUpTo(place) : toggle(place)));
  return Object.assign(emptyTile(), { id: `cell-${place}`, role: "option", onclick });
}

function drawCells() {
  for (const [place, cell] of grid.cells) {
    cell.ariaSelected = selected.has(place);
    cell.classList.toggle("current", place === cursor);
  }
  $("grid").setAttribute("aria-activedescendant", cursor === null ? "" : `cell-${cursor}`);
  const total = counted(list.images.length, "image");
  setText($("browse-count"), selected.size ? `${number(selected.size)} of ${number(list.images.length)} selected` : total);
  for (const button of $("browse").querySelectorAll(".on-image")) button.disabled = !chosen().size;
  fetchCards();
}

// What Confirm would act on keeps the suggestion that it shows.
const isHeld = (place, cell) => cell.stamp && (selected.has(place) || (place === cursor && cell.revision === state.revision));

// One request at a time, for whatever is in view by then, so that fast scrolling asks for little.
async function fetchCards() {
  const [asked, now, revision] = [list, stamp(), state.revision];
  const stale = [...grid.cells].filter(([place, cell]) => cell.stamp !== now && !isHeld(place, cell));
  if (fetching || !stale.length) return;
  fetching = true;
  const cards = await ask("cards", stale.map(([place]) => list.images[place])).catch(() => null);
  fetching = false;
  if (!cards) return; // the banner tells of a lost server
  stale.forEach(([place, cell], at) => {
    if (asked !== list || !cell.isConnected || isHeld(place, cell)) return;
    const card = cards[at];
    if (selected.has(place)) card.suggested = [card.suggested.find(([name]) => name === selected.get(place)) ?? [selected.get(place), null]];
    Object.assign(fillTile(cell, card), { stamp: now, revision });
    const name = card.label || card.suggested[0]?.[0];
    if (name && !list.classes.includes(name)) list.classes.push(name);
    list.under[place] = list.classes.indexOf(name);
  });
  fetchCards();
}

function toggle(place) {
  if (!selected.delete(place)) selected.set(place, classAt(place));
  cursor = anchor = place;
  drawCells();
}

function selectUpTo(end) {
  selectRange(Math.min(anchor, end), Math.max(anchor, end));
  cursor = end;
  drawCells();
}

function selectRange(first, last) {
  for (let place = first; place <= last; place++) if (!selected.has(place)) selected.set(place, classAt(place));
}

const move = (step) => (event) => {
  if (!list.images.length) return;
  const place = cursor === null ? 0 : Math.min(Math.max(cursor + step(), 0), list.images.length - 1);
  if (event.shiftKey) selectUpTo(place);
  else cursor = anchor = place;
  grid.scrollTo(place);
  drawCells();
};

async function change(body, done) {
  const count = chosen().size;
  await edit({ ...body, since: listedAt }).catch(async (error) => {
    if (listedAt !== state.revision) await load();
    throw error;
  });
  toast(`${counted(count, "image")} ${done}.`);
  if (selected.size) cursor = null;
  else cursor = Math.min(cursor + 1, list.images.length - 1);
  selected.clear();
  if (cursor !== null) grid.scrollTo(cursor);
  drawCells();
}

const images = () => [...chosen().keys()].map((place) => list.images[place]);

function confirm() {
  const byClass = Object.create(null);
  for (const [place, name] of chosen()) if (name) (byClass[name] ??= []).push(list.images[place]);
  if (Object.keys(byClass).length) return change({ kind: "label", images: byClass, chosen: "bulk" }, "confirmed");
  toast(chosen().size ? "There is no suggestion to confirm. Choose a class." : "Select images first.");
}

function draw() {
  const names = state.classes.map(({ name }) => name);
  const filter = $("class-filter");
  $("search-in").hidden = !state.has_names;
  if (state.has_names) $("search").placeholder = "Search  /";
  const value = filter.value;
  redraw(filter, names, () => [["", "All classes"], ...names.map((name) => [name, name])]
    .map(([name, text]) => element("option", { value: name, selected: name === value }, text)));
  drawCells();
}

$("filters").onchange = (event) => event.target !== $("search") && inTurn(load);
$("search").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => inTurn(load), SEARCH_DELAY_MILLISECONDS);
};
$("filters").onkeydown = (event) => {
  if (event.key !== "Enter" && event.key !== "Escape") return;
  if (event.target.matches("button")) return;
  event.preventDefault();
  $("grid").focus();
};
$("filters").onclick = (event) => event.target.matches("select") && (event.target.byMouse = true);
// After a choice with the mouse, the keys belong to the grid again.
$("filters").addEventListener("change", (event) => {
  if (event.target.byMouse) $("grid").focus();
  event.target.byMouse = false;
});

const DONE = { ignore: "ignored", unknown: "marked unknown", skip: "skipped", clear: "cleared" };
const mark = (kind) => chosen().size && change({ kind, images: images() }, DONE[kind]);

export const browse = {
  draw,
  enter: load,
  image: () => list.images[cursor ?? selected.keys().next().value],
  label: (name, create) => change({ kind: "label", images: { [name]: images() }, chosen: "bulk", create }, `labelled ${name}`),
  mark,
  showClass(name) {
    $("class-filter").value = name;
    return load();
  },
  showMissed() {
    [$("show").value, $("order").value, $("class-filter").value, $("search").value] = ["missed", "surest", "", ""];
  },
  showLike(image) {
    like = image;
    [$("order").value, $("class-filter").value, $("search").value] = ["like", "", ""];
  },
  keys: {
    enter: confirm,
    " ": () => list.images.length && toggle(cursor ?? 0),
    a: () => (selectRange(0, list.images.length - 1), drawCells()),
    escape: () => (selected.clear(), (cursor = null), drawCells()),
    g: load,
    delete: () => mark("clear"),
    backspace: () => mark("clear"),
    arrowleft: move(() => -1),
    arrowright: move(() => 1),
    arrowup: move(() => -grid.columns),
    arrowdown: move(() => grid.columns),
    pageup: move(() => -grid.columns * grid.rowsInView),
    pagedown: move(() => grid.columns * grid.rowsInView),
    home: move(() => -Infinity),
    end: move(() => Infinity),
  },
};
