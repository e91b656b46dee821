// Finding a class by name, editing one, and zooming into an image.

import { $, element, setPicture } from "./dom.js";
import { edit, inTurn, state } from "./server.js";

const MOST_ZOOM = 8;

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("click", ({ target, clientX: x, clientY: y }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) close(dialog);
  });
  dialog.addEventListener("cancel", (event) => {
    event.preventDefault();
    close(dialog);
  });
}

// The keys go back to the screen, and not to the button that opened the dialog.
function close(dialog) {
  dialog.close();
  document.querySelector("main").focus();
}

// Calls `onChoice(name, isNew)`.
export function findClass(onChoice, mayAdd) {
  const [input, list] = [$("finder-text"), $("finder-list")];
  let options = [];
  let at = 0;

  function choose([name, isNew]) {
    close($("finder"));
    onChoice(name, isNew);
  }

  function highlight(place) {
    at = Math.max(Math.min(place, options.length - 1), 0);
    [...list.children].forEach((item, index) => (item.ariaSelected = index === at));
    list.children[at]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `option-${at}`);
  }

  input.oninput = () => {
    const typed = input.value.trim();
    const place = (name) => name.toLowerCase().indexOf(typed.toLowerCase());
    const isExact = (name) => name.toLowerCase() === typed.toLowerCase();
    const names = state.classes.map(({ name }) => name).filter((name) => place(name) >= 0);
    options = names.sort((a, b) => isExact(b) - isExact(a) || place(a) - place(b)).map((name) => [name, false]);
    // What is typed is a new class, unless an existing one begins with it.
    const addAt = names.filter((name) => place(name) === 0).length;
    if (mayAdd && typed && !names.some(isExact)) options.splice(addAt, 0, [typed, true]);
    list.replaceChildren(...options.map((option, index) => element("li",
      { id: `option-${index}`, className: "cut", role: "option", onclick: () => choose(option) },
      option[1] ? `Add the class “${option[0]}”` : option[0])));
    highlight(0);
  };
  input.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    if (event.key !== "Enter") highlight(at + (event.key === "ArrowDown" ? 1 : -1));
    else if (options.length) choose(options[at]);
  };
  input.value = "";
  $("finder").showModal();
  input.oninput();
}

export function editClass(name) {
  const others = state.classes.map((one) => one.name).filter((other) => other !== name);
  const submit = (kind, to) => (event) => {
    event.preventDefault();
    close($("class-editor"));
    inTurn(() => edit({ kind, name, to: to?.value ?? "" }));
  };
  $("editor-title").textContent = $("new-name").value = name;
  $("merge-into").replaceChildren(...others.map((other) => element("option", { value: other }, other)));
  $("merge").hidden = !others.length;
  $("rename").onsubmit = submit("rename", $("new-name"));
  $("merge").onsubmit = submit("merge", $("merge-into"));
  $("delete").onsubmit = submit("delete");
  $("class-editor").showModal();
  $("new-name").select();
}

export function zoom(image) {
  const frame = $("zoom-frame");
  let factor = 1;

  // Keeps the point at `x`, `y` of the frame where it is.
  function scale(next, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const [left, top] = [(frame.scrollLeft + x) / factor, (frame.scrollTop + y) / factor];
    factor = Math.min(Math.max(next, 1), MOST_ZOOM);
    frame.style.setProperty("--zoom", factor);
    frame.scrollTo(left * factor - x, top * factor - y);
  }

  frame.onclick = ({ clientX, clientY }) => {
    const { left, top } = frame.getBoundingClientRect();
    scale(factor < MOST_ZOOM ? 2 * factor : 1, clientX - left, clientY - top);
  };
  $("zoom").onkeydown = ({ key }) => {
    if (key === "z") close($("zoom"));
    if (["+", "=", "-"].includes(key)) scale(key === "-" ? factor / 2 : 2 * factor);
  };
  setPicture($("zoom-picture"), image, "large");
  $("zoom").showModal();
  scale(1);
}
