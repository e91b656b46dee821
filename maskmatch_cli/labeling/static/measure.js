// Measure: a random sample, labelled without suggestions, as a test set.

import { $, counted, pictureOf, setPicture, setText } from "./dom.js";
import { edit, state } from "./server.js";

const image = () => state.measure[0];

function draw() {
  $("measure").classList.toggle("is-empty", image() === undefined);
  if (image() === undefined) return;
  if ($("measure-picture").dataset.image !== String(image())) {
    for (const next of state.measure.slice(1)) new Image().src = pictureOf(next, "medium");
  }
  setPicture($("measure-picture"), image(), "medium");
  setText($("measure-count"), `${counted(state.counts.measured, "image")} so far`);
  $("measure-bar").value = state.counts.measured;
}

export const measure = {
  draw,
  image,
  label: (name, create) => edit({ kind: "label", images: { [name]: [image()] }, chosen: "random", create }),
  mark: (kind) => edit({ kind, images: [image()] }),
};
