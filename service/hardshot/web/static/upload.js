// The form for a new episode or classifier, or for more images: a bundle of folders or an archive,
// which the service reads in a dry run first, or else classes that are made by hand.

import { call, complain, link, plainly, say, send } from "./api.js";
import { Bundle } from "./bundle.js";
import { addByFolder, boxedItems, boxesBody, showBoxes } from "./class_boxes.js";
import { counted, element } from "./dom.js";
import { receive } from "./dropped.js";
import { forgetOverrules, overrules, showOverrules } from "./overrule.js";
import { foldersView, problemView, readingView } from "./reading.js";
import { newKey, offerNewer } from "./revising.js";

// A change to one of these changes the reading.
const READ_WITH = ["depth", "skip_unreadable", "queries", "test", "normal"];
const UNPROCESSABLE = 422;
const $ = (selector) => document.querySelector(selector);
const form = $("#upload");
const submit = $("#upload .primary");
let parent = form.dataset.parent; // The episode to revise, if any.
let bundle = null;
let outcome = {}; // Of the last dry run: {answer} or {problem}.
let reading = null; // The dry runs that are under way.
let outdated = false;
let key = newKey();

function address(more, fields = () => true) {
  const query = new URLSearchParams([...new FormData(form)].filter(([name, value]) => value && fields(name)));
  for (const [name, values] of overrules) for (const value of values) query.append(name, value);
  for (const [name, value] of Object.entries(more)) query.set(name, value);
  return `${parent ? `/v1/episodes/${parent}/revisions` : form.dataset.address}?${query}`;
}

function chosenItems() {
  return bundle?.items ?? boxedItems();
}

function markFaults(problem) {
  const faults = new Map(problem?.files.map((file) => [file, plainly(problem.reasons[file] ?? "is at fault")]));
  for (const item of chosenItems()) item.fault = faults.get(item.sentAs);
}

function show() {
  $("#builder").hidden = Boolean(bundle);
  $("#chosen").hidden = !bundle;
  $("#whole").classList.toggle("more", Boolean(bundle));
  $("#later").hidden = $("#table").hidden = !bundle || Boolean(bundle.archive);
  if (!bundle) return showBoxes();
  const { title, items, archive } = bundle;
  $("#chosen h2").textContent = [title, items.length && counted(items.length, "file")].filter(Boolean).join(": ");
  $("#set-aside").hidden = !boxedItems().length;
  $("#set-aside button").hidden = Boolean(archive);
  const { answer, problem, sketched } = outcome;
  const remove = archive ? null : removeFromBundle;
  const parts = answer ? readingView(answer, items, choose, remove) : [...(problem ? problemView(problem, choose) : []), ...foldersView(items, remove)];
  $("#reading").replaceChildren(...parts);
  $("#sketched").hidden = !(answer && sketched);
  showOverrules(answer ?? problem ?? {});
}

/** One at a time, since a large archive may have to be sent whole. */
function read() {
  outdated = true;
  reading ??= (async () => {
    const [status, bar] = [$("#checking"), $("#checking progress")];
    [status.hidden, $("#reading").inert] = [false, true];
    while (outdated && bundle) {
      outdated = false;
      const [body, sketched] = await bundle.sketch();
      const onProgress = (share) => (share < 1 ? (bar.value = share) : bar.removeAttribute("value"));
      const url = address({ dry_run: true }, (name) => READ_WITH.includes(name));
      const sent = await send("POST", url, body, { onProgress });
      if (!outdated) outcome = { ...sent, sketched };
    }
    [status.hidden, $("#reading").inert, reading] = [true, false, null];
    markFaults(outcome.problem);
    show();
  })();
}

/** What was said of the upload as it was no longer holds. */
function changed() {
  key = newKey();
  if (!submit.ariaBusy) say(submit);
}

/** A choice of layout lists all that it needs, so it takes the place of the earlier ones. */
function take(parameters) {
  if (Object.keys(parameters).some((name) => !READ_WITH.includes(name))) overrules.clear();
  for (const [name, value] of Object.entries(parameters)) {
    const field = READ_WITH.includes(name) && form.elements[name];
    if (!field) overrules.set(name, [value].flat());
    else if (field.type === "checkbox") field.checked = true;
    else field.value = value;
    if (field) field.closest("details")?.setAttribute("open", "");
  }
  changed();
}

function choose(parameters) {
  take(parameters);
  read();
}

function setBundle(chosen) {
  if (chosen !== bundle) forgetOverrules();
  [bundle, outcome, outdated] = [chosen, {}, true];
  const name = form.elements.name;
  if (name) name.defaultValue = bundle?.name.slice(0, name.maxLength) ?? ""; // Unless one has been typed.
  changed();
  show();
  if (bundle) read();
}

function removeFromBundle(item) {
  bundle.items.splice(bundle.items.indexOf(item), 1);
  setBundle(bundle.items.length ? bundle : null);
}

receive($("#whole"), async (items) => {
  const chosen = await Bundle.of(items);
  if (bundle && !bundle.archive && !chosen.archive) {
    bundle.add(items);
    setBundle(bundle);
  } else if (!bundle || confirm(`An archive is uploaded alone. Replace ${bundle.title || "the files that you chose"}?`)) {
    setBundle(chosen);
  }
});

async function upload(ifNewest) {
  let body;
  try {
    body = bundle?.body() ?? boxesBody();
  } catch (error) {
    return complain(submit, error.message);
  }
  const url = address(parent ? { if_newest: ifNewest } : {});
  const { answer, problem } = await call(submit, "POST", url, body, { "Idempotency-Key": key });
  if (answer) {
    onbeforeunload = null;
    location.assign(link(form.dataset.next + answer.id));
  } else if (problem?.code === "newer_revision") {
    const addTo = (newest) => {
      parent = newest;
      upload(true);
    };
    await offerNewer(submit, parent, ["Add them to revision", addTo], () => upload(false));
  } else if (problem && !bundle && problem.code === "no_images") {
    complain(submit, "None of these files is an image.");
  } else if (problem?.files.length || problem?.choices?.length) {
    markFaults(problem);
    if (bundle) outcome = { problem };
    show();
    const goOn = (parameters) => {
      take(parameters);
      upload(ifNewest);
    };
    if (bundle) pointAtReading();
    else say(submit, ...problemView(problem, goOn));
  }
}

function pointAtReading() {
  say(submit, element("p", { className: "notice warning" }, "Nothing has been started. See how the upload was read, above."));
  $("#chosen").scrollIntoView();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (submit.ariaBusy) return;
  if (bundle) {
    if (outcome.problem && outcome.problem.status !== UNPROCESSABLE) read(); // Its cause may have passed.
    const unseen = Boolean(reading);
    submit.ariaBusy = "true";
    await reading;
    submit.ariaBusy = null;
    if (!bundle) return;
    if (outcome.problem || (unseen && outcome.answer.warnings.length)) return pointAtReading();
    if (boxedItems().length && !confirm("This leaves out the images that you added by hand. Go on?")) return;
  }
  await upload(true);
};

// Enter in a field would send what may be half built.
form.onkeydown = (event) => {
  if (event.key === "Enter" && event.target.matches("input:not([type=file])")) event.preventDefault();
};

form.oninput = changed;
form.onchange = ({ target }) => {
  if (READ_WITH.includes(target.name) || target.closest("#overrule")) {
    if (bundle && (target.validity.valid || target.reportValidity())) read();
  }
};

$("#reset").onclick = () => {
  overrules.clear();
  choose({});
};
$("#clear").onclick = () => {
  setBundle(null);
  $("#whole input").focus();
};
$("#set-aside button").onclick = () => {
  const { items } = bundle;
  setBundle(null);
  addByFolder(items);
};

// A browser brings back what was typed, but not the files.
onbeforeunload = (event) => {
  if (bundle || boxedItems().length) event.preventDefault();
};
