// Draws the frame, and hands each key or button to the screen in view.
//
// A screen has `draw(byUser)`, and may have `enter()`, `keys`, `image()` for the image in focus, `label(name, create)`
// and `mark(kind)`.

import { browse } from "./browse.js";
import { editClass, findClass, zoom } from "./dialogs.js";
import { $, setProgress, setText } from "./dom.js";
import { label } from "./label.js";
import { measure } from "./measure.js";
import { review } from "./review.js";
import { canUndo, edit, inTurn, state, undo, watch } from "./server.js";
import { CLASS_KEYS, drawSidebar } from "./sidebar.js";
import { train } from "./train.js";

const screens = { label, browse, review, measure, train };
const REPEATING_KEYS = /^(arrow|page)/;
let current = null;

const screen = () => screens[current];
const hasImage = () => screen().image?.() !== undefined;

function show(name) {
  current = Object.hasOwn(screens, name) ? name : "label";
  history.replaceState(null, "", `#${current}`);
  for (const other of Object.keys(screens)) $(other).hidden = other !== current;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${current}` ? "page" : null;
  document.querySelector("main").focus();
  screen().draw(true);
  return screen().enter?.();
}

function draw(byUser) {
  document.body.dataset.phase = state.phase;
  document.title = `${state.title} · maskmatch`;
  setText($("title"), state.title);
  if (state.phase === "failed") return setText($("failure"), state.error);
  if (state.phase === "loading") {
    setText($("loading-title"), state.progress.title);
    setText($("loading-count"), state.progress.text);
    return setProgress($("loading-bar"), state.progress);
  }
  setText($("saved"), `Saved to ${state.out.split(/[\\/]/).pop()}`);
  $("saved").title = state.out;
  $("undo").disabled = !canUndo();
  setText($("review-count"), String(state.counts.review || ""));
  setText($("notes"), state.notes.join("\n"));
  drawSidebar(chooseClass, (name) => editClass(name));
  if (current) screen().draw(byUser);
  else inTurn(() => current ?? show(location.hash.slice(1)));
}

// With no image to give it to, a class is only added, or shown in Browse.
function chooseClass(name, create = false) {
  inTurn(async () => {
    if (hasImage()) return screen().label(name, create);
    if (create) return edit({ kind: "add", name });
    await show("browse");
    return browse.showClass(name);
  });
}

const mark = (kind) => () => hasImage() && screen().mark(kind);

const keys = {
  ...Object.fromEntries(Object.keys(screens).map((name) => [name[0], () => show(name)])),
  s: mark("skip"),
  n: mark("unknown"),
  x: mark("ignore"),
  z: () => hasImage() && zoom(screen().image()),
  o: () => hasImage() && current !== "measure" && (browse.showLike(screen().image()), show("browse")),
  u: async () => {
    await undo();
    screen().undone?.();
    draw(true);
  },
  "?": () => $("help").showModal(),
};

// These open at once, so that the letters typed next reach their text field and are not taken for keys.
const typingKeys = {
  c: () => findClass(chooseClass, true),
  e: () => findClass(editClass, false),
  "/": () => {
    if (current !== "browse") show("browse");
    $("search").focus();
  },
};

function press(key, event) {
  const digit = CLASS_KEYS.indexOf(key);
  if (key in typingKeys) typingKeys[key]();
  else if (digit >= 0) state.classes[digit] && chooseClass(state.classes[digit].name);
  else if (key in keys || key in (screen().keys ?? {})) inTurn(() => (keys[key] ?? screen().keys?.[key])?.(event));
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!current || event.altKey || event.target.closest("dialog, select, input:not([type=radio])")) return;
  if (event.target.closest("button, a, summary, input") && /^(enter| )$/.test(key)) return;
  const shortcut = event.ctrlKey || event.metaKey ? { z: "u", a: "a" }[key] : key;
  if (!shortcut || (event.repeat && !REPEATING_KEYS.test(key))) return;
  if (press(shortcut, event)) event.preventDefault();
});

document.addEventListener("click", (event) => {
  const key = event.target.closest("[data-key]")?.dataset.key;
  if (key) press(key, event);
});

// A clicked button must not keep the focus, or Enter would press it again in place of confirming.
document.addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, nav a") || event.target.closest("dialog")) return;
  event.preventDefault();
  document.querySelector("main").focus();
});

$("missed").onclick = () => inTurn(() => (browse.showMissed(), show("browse")));
addEventListener("hashchange", () => current && inTurn(() => show(location.hash.slice(1))));
watch(draw);
