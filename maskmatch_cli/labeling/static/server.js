// The server's state, and the edits that change it. An edit shows only once the server has saved it.

import { $, setText, toast } from "./dom.js";

const POLL_MILLISECONDS = 150;
const UNREACHABLE = "maskmatch label has ended or cannot be reached. Everything shown here is saved. " +
  "Run the command again, and open the address that it prints.";

export let state = { phase: "loading" };

const tab = crypto.randomUUID();
// Each tab undoes only its own actions, also after a reload.
const undoKey = `undo ${location.pathname}`;
const undoStack = JSON.parse(sessionStorage.getItem(undoKey) ?? "[]");
let listener = () => {};
let inputs = Promise.resolve();
let failures = 0;

export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body === undefined ? {} : post).catch(() => null);
  if (!response || response.status === 403) throw new Error(UNREACHABLE);
  if (response.ok) return response.json();
  throw new Error(response.status === 409 ? (await response.json()).error : "That failed. The terminal may say why.");
}

export function watch(onChange) {
  listener = onChange;
  poll();
}

async function poll() {
  let problem = "";
  try {
    accept(await ask("state"));
  } catch (error) {
    problem = error.message;
  }
  setText($("banner"), problem);
  $("banner").hidden = !problem;
  if (state.phase !== "failed") setTimeout(poll, problem || document.hidden ? 1000 : POLL_MILLISECONDS);
}

export function accept(next, byUser = false) {
  if (next.revision < state.revision) return; // a poll that an edit has overtaken
  if (state.phase === "ready" && next.restored && next.restored[0] !== state.restored?.[0]) {
    remember(next.restored[0]);
    toast(`${next.restored[1]} Undo takes them out again.`);
  }
  state = next;
  listener(byUser);
}

// Runs the user's inputs one after the other. After a failure those that wait are dropped, as they would hit the
// wrong images.
export function inTurn(work) {
  const failuresBefore = failures;
  inputs = inputs.then(() => failures === failuresBefore && work()).catch((error) => {
    failures += 1;
    toast(error.message, true);
  });
}

export async function edit(body) {
  const answer = await ask("edit", { tab, since: state.revision, ...body });
  if (answer.action !== null) remember(answer.action);
  accept(answer.state, true);
}

export const canUndo = () => undoStack.length > 0;

export async function undo() {
  if (!canUndo()) return toast("There is nothing to undo.");
  await edit({ kind: "undo", action: undoStack.at(-1) });
  undoStack.pop();
  sessionStorage.setItem(undoKey, JSON.stringify(undoStack));
  toast("Undone.");
}

function remember(action) {
  undoStack.push(action);
  sessionStorage.setItem(undoKey, JSON.stringify(undoStack));
}
