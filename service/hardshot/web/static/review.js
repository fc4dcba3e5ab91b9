// The review page: one image at a time, from batches that the service reserves for this tab.
//
// A label is saved while the next image shows. One that is refused brings its image back, unless
// someone else has labelled that image: then the conflict is listed until the reviewer settles it.

import { complain, say, send } from "./api.js";
import { counted, element } from "./dom.js";
import { listRefusal, sendLabel } from "./labels.js";
import { refresh } from "./live.js";

const NUMBER_KEYS = 9;
const LIKELY_KEYS = ["Q", "W", "E"];
const LOOK_AGAIN_MS = 5000;
const TOO_SOON_MS = 250; // After an image appears: the second half of a double click or tap.
const $ = (selector) => document.querySelector(selector);
const { api } = $("#review").dataset;
const reviewer = (sessionStorage.reviewer ??= Math.random().toString(36).slice(2));
const [picture, field] = [$("#current img"), $("#other input")];
const history = []; // What has been labelled or skipped, oldest first.
const skipped = new Set();
let queue = [];
let classes = [];
let classEdits;
let numbered = JSON.parse(localStorage.getItem(api) ?? "[]"); // The class of each number key, or null.
let unlabelled = 0;
let shownAt = Infinity;
let work = Promise.resolve(); // Calls go in turn, so that an undo never passes its label.
let unsaved = 0;
let reserved = 0; // By other reviewers.
let failed = false; // The last request for a batch.
let timer;

function fetchBatch(quietly = false) {
  if (!quietly) $("#tally").textContent = "Finding the most useful images…";
  work = work.then(async () => {
    if (queue.length) return show();
    const size = Math.max(1, Math.floor($("#size").valueAsNumber) || 20);
    const query = new URLSearchParams({ limit: Math.min(size + skipped.size, 1000), reviewer });
    const [review, classifier] = await Promise.all([send("GET", `${api}/review?${query}`), send("GET", api)]);
    const problem = review.problem ?? classifier.problem;
    if (problem) complain($("#undo"), problem.detail);
    else {
      const left = review.answer.items.filter(({ id }) => !skipped.has(id) && !queue.some((item) => item.id === id));
      queue.push(...left.slice(0, size));
      ({ unlabelled, reserved } = review.answer);
      if (failed) say($("#undo"));
      ({ classes, class_edits: classEdits } = classifier.answer);
      if (classifier.answer.normal && !classes.includes("anomaly")) classes.push("anomaly");
    }
    failed = Boolean(problem);
    show();
    $("#finished").hidden ||= failed;
    refresh();
    lookAgainSoon();
  });
}

function lookAgainSoon() {
  clearTimeout(timer);
  if (queue.length) return;
  timer = setTimeout(() => (document.hidden || queue.length ? lookAgainSoon() : fetchBatch(true)), LOOK_AGAIN_MS);
}

function startAgain() {
  queue = [];
  $("#current").hidden = true;
  document.activeElement.blur();
  fetchBatch();
}

function show() {
  const [item, next] = queue;
  const done = history.filter(({ label }) => label).length;
  $("#tally").textContent = `${done} labelled · ${queue.length} left in this batch · ${counted(unlabelled, "image")} without a label`;
  $("#current").hidden = $("#skip").hidden = !item;
  $("#finished").hidden = $("#again").hidden = Boolean(item);
  $("#undo").disabled = !history.length;
  $("#reserved").hidden = !reserved;
  $("#reserved b").textContent = counted(reserved, "image");
  if (!item) return;
  const first = !picture.dataset.id;
  if (picture.dataset.id !== item.id) {
    shownAt = Infinity; // No label before its image is there to be seen.
    Object.assign(picture, { src: item.defect_url ?? item.picture_url }).dataset.id = item.id;
  }
  if (next) new Image().src = next.defect_url ?? next.picture_url;
  $("#current figcaption").textContent = `${item.file} · ${item.reason}${item.defect_url ? ". Beside it are its map and the nearest good part." : ""}`;
  $("#confirm").textContent = `Yes, it is “${item.label}”`;
  assignNumbers();
  $("#choices").replaceChildren(...numbered.flatMap((name, n) => (name ? choice(n + 1, name) : [])));
  const likely = classes.length > NUMBER_KEYS ? item.alternatives.slice(0, LIKELY_KEYS.length) : [];
  $("#likely").replaceChildren(...likely.map((name, n) => choice(LIKELY_KEYS[n], name)));
  $("#class-names").replaceChildren(...classes.map((value) => element("option", { value })));
  if (first) $("#review").scrollIntoView({ block: "nearest" }); // On a phone it starts too low.
}

/** A class keeps its number key in this browser. A new one takes the first key that is free. */
function assignNumbers() {
  numbered = Array.from({ length: NUMBER_KEYS }, (_, n) => (classes.includes(numbered[n]) ? numbered[n] : null));
  const waiting = classes.filter((name) => !numbered.includes(name));
  numbered = numbered.map((name) => name ?? waiting.shift() ?? null);
  localStorage.setItem(api, JSON.stringify(numbered));
}

function choice(key, name) {
  return element("button", { ariaKeyShortcuts: key, onclick: () => decide(name) }, element("kbd", {}, key), name);
}

/** A label, or null to skip. Only one that the reviewer has confirmed as new may start a class. */
function decide(label, isNew = false) {
  if (!queue.length || performance.now() - shownAt < TOO_SOON_MS) return false;
  const step = { item: queue.shift(), label };
  history.push(step);
  say($("#undo"));
  document.activeElement.blur(); // Or Enter would press the same button for the next image.
  if (label === null) skipped.add(step.item.id);
  else {
    unlabelled -= 1;
    if (!classes.includes(label)) classes.push(label);
    save(step.item, { label, new_class: isNew }, ({ code }) => {
      if (code === "label_changed") {
        step.label = null; // There is nothing of this reviewer's to undo.
        queue.splice(1); // The rest of the batch may have gone to someone else too.
        if (!$("#current").hidden) show();
        return;
      }
      if (history.includes(step)) takeBack(step);
      if (["unknown_class", "classes_changed"].includes(code)) startAgain();
    });
  }
  if (queue.length) show();
  else {
    $("#current").hidden = true;
    $("#undo").disabled = false;
    fetchBatch();
  }
  return true;
}

function undo() {
  const step = history.at(-1);
  if (!step) return;
  document.activeElement.blur();
  takeBack(step);
  if (step.label) save(step.item, { label: null });
}

function takeBack(step) {
  history.splice(history.indexOf(step), 1);
  skipped.delete(step.item.id);
  unlabelled += Boolean(step.label);
  queue = [step.item, ...queue.filter(({ id }) => id !== step.item.id)];
  show();
}

/** It replaces only `item.saved`, the label that this tab has stored. */
function save(item, change, onRefusal) {
  const seenEdits = change.label ? classEdits : null;
  unsaved += 1;
  work = work.then(async () => {
    const saved = item.saved ?? null;
    const body = { ...change, expected: { labels: { [item.id]: saved }, class_edits: seenEdits } };
    const { problem } = change.label === saved ? {} : await sendLabel(item.id, body);
    unsaved -= 1;
    if (!problem) return (item.saved = change.label);
    onRefusal?.(problem);
    if (problem.code === "label_changed") await listRefusal(item.id, body, problem);
    else complain($("#undo"), `${item.file} was not ${change.label ? "labelled" : "unlabelled"}. ${problem.detail}`);
  });
}

picture.onload = picture.onerror = () => (shownAt = performance.now());
$("#confirm").onclick = () => decide(queue[0].label);
$("#skip").onclick = () => decide(null);
$("#undo").onclick = undo;
$("#again").onclick = () => {
  skipped.clear();
  say($("#undo"));
  fetchBatch();
};
$("#size").onchange = startAgain;
$("#other").onsubmit = (event) => {
  event.preventDefault();
  const typed = field.value.trim().normalize();
  const known = classes.find((name) => name === typed) ?? classes.find((name) => name.toLowerCase() === typed.toLowerCase());
  if (typed && (known || confirm(`Start a new class, “${typed}”?`)) && decide(known ?? typed, !known)) field.value = "";
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || target.matches("input")) return;
  if (key === "Enter" && target !== document.body) return;
  const control = /^[1-9qwe]$/i.test(key)
    ? $(`#current [aria-keyshortcuts="${key.toUpperCase()}"]`)
    : { enter: $("#confirm"), s: $("#skip"), u: $("#undo"), n: field }[key.toLowerCase()];
  if (!control?.checkVisibility()) return;
  event.preventDefault();
  if (control === field) field.focus();
  else control.click();
});

onbeforeunload = (event) => {
  if (unsaved) event.preventDefault();
};

fetchBatch();
