// The controls of a classifier's pages whose calls no data attribute can describe.

import { call, complain, offer, say, send } from "./api.js";
import { element } from "./dom.js";
import { receive } from "./dropped.js";
import { overriding, shown } from "./labels.js";
import { refresh } from "./live.js";

// By a form's data attribute, which holds its URL: its call, or nothing if it is called off.
const FORMS = {
  "new-class": (url, fields, button) => {
    const ids = fields.getAll("sample");
    if (!ids.length) return complain(button, "Tick the images that belong to the class.");
    const name = fields.get("label").trim().normalize();
    if (shown().classes.includes(name) && !confirm(`Add these images to the class “${name}”?`)) return;
    const all = (label) => Object.fromEntries(ids.map((id) => [id, label]));
    return ["PATCH", url, { labels: all(name), expected: { ...expecting(name), labels: all(null) } }];
  },
  rename: (url, fields) => {
    const [old, name] = [fields.get("old"), fields.get("new").trim().normalize()];
    if (name !== old && shown().classes.includes(name) && !confirm(`Merge “${old}” into “${name}”?`)) return;
    return ["PATCH", url, { rename: { [old]: name }, expected: expecting(name) }];
  },
  stricter: (url, fields) => ["PATCH", url, { class_precision: { [fields.get("class")]: Number(fields.get("precision")) } }],
  member: (url, fields) => ["PUT", url + encodeURIComponent(fields.get("user").trim()), { role: fields.get("role") }],
};

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const kind = Object.keys(FORMS).find((name) => form.hasAttribute(`data-${name}`));
  if (!kind) return;
  event.preventDefault();
  const button = form.querySelector("button");
  const request = FORMS[kind](form.getAttribute(`data-${kind}`), new FormData(form), button);
  if (request) await submit(kind, form, ...request);
});

/** What a change to the class `name` expects of the classes. */
function expecting(name) {
  const { classes, class_edits } = shown();
  return { class_edits, new_classes: classes.includes(name) ? [] : [name] };
}

async function submit(kind, form, method, url, body) {
  const button = form.querySelector("button");
  const { answer, problem } = await call(button, method, url, body);
  if (answer) {
    form.reset();
    await refresh();
    button.ariaBusy = null;
  } else if (problem?.code === "label_changed") {
    for (const box of form.querySelectorAll("[name=sample]")) box.checked &&= !problem.files.includes(box.value);
    const override = await overriding(body, problem);
    offer(button, "Replace those labels", () => submit(kind, form, method, url, override));
  } else if (["classes_changed", "unknown_class"].includes(problem?.code)) {
    await refreshKeeping(kind, form);
    complain(document.querySelector(`[data-${kind}] button`) ?? document.querySelector("h1"), problem.detail);
  }
}

/** Shows today's classes, with what the reader has typed and ticked in the form. */
async function refreshKeeping(kind, form) {
  const entered = new FormData(form);
  await refresh();
  for (const input of document.querySelectorAll(`[data-${kind}] input`)) {
    if (input.type === "checkbox") input.checked = entered.getAll(input.name).includes(input.value);
    else input.value = entered.get(input.name);
  }
}

const card = document.querySelector("[data-predict]");
if (card) receive(card, predict);

/** A form that confirms an answer's label, or gives another. */
function correction({ id, label }) {
  const { api, classes, class_edits } = shown();
  const options = [...new Set([...classes, label])].map((name) => new Option(name, name, false, name === label));
  const select = element("select", { ariaLabel: "Its true class" }, ...options);
  const button = element("button", {}, "Save the label");
  let saved = null;
  const onsubmit = async (event) => {
    event.preventDefault();
    const body = { label: select.value, new_class: false, expected: { labels: { [id]: saved }, class_edits } };
    if (!(await call(button, "PUT", `${api}/samples/${id}/label`, body)).answer) return;
    [saved, button.ariaBusy] = [body.label, null];
    say(button, element("p", { className: "notice succeeded" }, `Labelled “${saved}”.`));
    refresh();
  };
  return element("form", { className: "actions", onsubmit }, select, button);
}

async function predict([{ file }, ...more]) {
  const place = card.querySelector(".answer");
  const refuse = (text) => place.replaceChildren(element("p", { className: "notice error" }, text));
  if (more.length) return refuse("This takes one image at a time. For several, use “Add many”.");
  const body = new FormData();
  body.append("image", file);
  place.replaceChildren("Classifying…");
  const { answer, problem } = await send("POST", card.dataset.predict, body);
  if (problem) return refuse(problem.detail);
  const [tone, state] = answer.accepted ? ["succeeded", "Accepted"] : ["unsure", answer.unknown && !answer.anomaly_score ? "Unknown" : "Needs review"];
  const others = answer.label_set.slice(1);
  const stage = answer.anomaly_score == null && answer.stage; // All of an inspector's answers have one.
  const looks = { quick: ", by a quick look", thorough: ", after a second look" }[stage] ?? "";
  const exact = 100 * answer.confidence; // As on the other pages, only certainty is 100%.
  const sure = exact >= 99.5 && exact < 100 ? Math.min(exact, 99.9).toFixed(1) : Math.round(exact);
  const picture = element("img", { src: URL.createObjectURL(file), alt: "", onerror: () => picture.remove() });
  place.replaceChildren(
    picture,
    element(
      "div",
      {},
      element("h3", {}, `${answer.label} `, element("span", { className: `pill ${tone}` }, state)),
      element("p", { className: "muted" }, `${answer.anomaly_score ? `A score of ${answer.anomaly_score.toFixed(2)}` : `${sure}% sure`}${others.length ? `, or else ${others.join(", ")}` : ""}${looks}`),
    ),
    "mayLabel" in card.dataset ? correction(answer) : "",
  );
  refresh();
}
