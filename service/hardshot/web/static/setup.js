// The form for a region, a normal class and a share of false alarms. It sends only what has changed.

import { call, complain, say } from "./api.js";
import { element } from "./dom.js";
import { refresh } from "./live.js";
import { newKey, revise } from "./revising.js";

const LEAST_SIDE = 1; // In per cent. Less is a click, and not a drag.
const form = document.getElementById("setup-form");
const [save, frame] = [form.querySelector("button"), form.querySelector(".region")];
const edges = [...form.elements.edge];
let saved = values();
let key = newKey();

function values() {
  const share = (input) => Number((input.valueAsNumber / 100).toFixed(6));
  const { normal, false_alarms } = form.elements;
  return { region: edges.map(share), normal: normal.value || null, false_alarms: share(false_alarms) };
}

function show() {
  key = newKey();
  form.elements.false_alarms.disabled = !form.elements.normal.value;
  const [left, top, right, bottom] = edges.map((edge) => edge.valueAsNumber);
  frame?.lastElementChild.style.setProperty("inset", `${top}% ${100 - right}% ${100 - bottom}% ${left}%`);
}

function setEdges(percents) {
  edges.forEach((edge, n) => (edge.value = percents[n]));
  show();
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((at) => Math.round(100 * Math.min(Math.max(at, 0), 1)));
}

frame?.addEventListener("pointerdown", (down) => {
  const [x0, y0] = pointOf(down);
  frame.setPointerCapture(down.pointerId);
  frame.onlostpointercapture = () => (frame.onpointermove = null);
  frame.onpointermove = (move) => {
    const [x, y] = pointOf(move);
    if (Math.min(Math.abs(x - x0), Math.abs(y - y0)) <= LEAST_SIDE) return;
    setEdges([Math.min(x, x0), Math.min(y, y0), Math.max(x, x0), Math.max(y, y0)]);
  };
});

form.oninput = show;
document.getElementById("whole-frame").onclick = () => setEdges([0, 0, 100, 100]);

form.onsubmit = async (event) => {
  event.preventDefault();
  const now = values();
  const changes = Object.fromEntries(Object.entries(now).filter(([name, value]) => String(value) !== String(saved[name])));
  if (!Object.keys(changes).length) return complain(save, "Nothing has changed.");
  if (form.dataset.episode) return revise(save, form.dataset.episode, changes, { key });
  if (!(await call(save, "PATCH", form.dataset.api, changes)).answer) return;
  saved = now;
  await refresh();
  save.ariaBusy = null;
  say(save, element("p", { className: "notice succeeded", role: "status" }, "Saved. That gives a new version."));
};

show();
