// Corrections to an episode's images. They gather across its pages, and are saved as one revision.

import { call, link } from "./api.js";
import { counted, element } from "./dom.js";

const bar = document.getElementById("corrections");
const { episode } = bar.dataset;
const classes = JSON.parse(bar.dataset.classes);
const selects = document.querySelectorAll("select[data-file]");
const [save, discard] = bar.querySelectorAll("button");
// By file, the chosen option's value: a change as JSON.
const pending = new Map(JSON.parse(sessionStorage.getItem(episode)));

function option(text, change) {
  return new Option(text, JSON.stringify(change));
}

function fill(select) {
  if (select.length > 1) return;
  const group = (label, options) => element("optgroup", { label }, ...options);
  const others = classes.filter((label) => label !== select.dataset.label);
  select.append(group("It is", others.map((label) => option(label, { label }))));
  if (select.dataset.role === "query") {
    const moves = classes.map((label) => option(`Example of ${label}`, { label, move: true }));
    select.append(group("Learn from it", moves));
    if (select.dataset.label) select.append(option("No label", { label: null }));
  }
  select.append(option("Remove it", { drop: true }));
}

function show() {
  sessionStorage.setItem(episode, JSON.stringify([...pending]));
  bar.hidden = !pending.size;
  for (const fix of document.querySelectorAll(".finding button")) {
    fix.dataset.confirm = pending.size ? "The fix leaves out your unsaved changes. Go on?" : "";
  }
  bar.querySelector("[role=status]").textContent = counted(pending.size, "change");
  for (const select of selects) {
    const change = pending.get(select.dataset.file);
    if (change) fill(select);
    select.value = change ?? "";
    select.closest("li").classList.toggle("changed", Boolean(change));
  }
}

function revision() {
  const changes = [...pending].map(([file, change]) => ({ file, ...JSON.parse(change) }));
  const files = (flag) => changes.filter((change) => change[flag]).map(({ file }) => file);
  const labels = changes.filter(({ drop }) => !drop).map(({ file, label }) => [file, label]);
  return { drop: files("drop"), move_to_support: files("move"), labels: Object.fromEntries(labels) };
}

for (const select of selects) {
  select.onfocus = select.onpointerdown = () => fill(select);
  select.onchange = () => {
    if (select.value) pending.set(select.dataset.file, select.value);
    else pending.delete(select.dataset.file);
    show();
  };
}

discard.onclick = () => {
  pending.clear();
  show();
  selects[0]?.focus({ preventScroll: true });
};

save.onclick = async () => {
  const { answer } = await call(save, "POST", `/v1/episodes/${episode}/revisions`, revision());
  if (!answer) return;
  discard.click();
  location.assign(link(`/episodes/${answer.id}`));
};

show();
