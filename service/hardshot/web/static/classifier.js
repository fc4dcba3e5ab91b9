// The controls of a classifier's pages whose calls no data attribute can describe.

import { call, complain, send } from "./api.js";
import { element } from "./dom.js";
import { refresh } from "./live.js";

// By a form's data attribute, which holds its URL: its call, or nothing if it is called off.
const FORMS = {
  "new-class": (url, fields, button) => {
    const ids = fields.getAll("sample");
    if (!ids.length) return complain(button, "Tick the images that belong to the class.");
    return ["PATCH", url, { labels: Object.fromEntries(ids.map((id) => [id, fields.get("label")])) }];
  },
  rename: (url, fields, button) => {
    const [old, name] = [fields.get("old"), fields.get("new").trim().normalize()];
    const merges = name !== old && [...button.form.elements.old].some(({ value }) => value === name);
    if (merges && !confirm(`Merge “${old}” into “${name}”?`)) return;
    return ["PATCH", url, { rename: { [old]: name } }];
  },
  member: (url, fields) => ["PUT", url + encodeURIComponent(fields.get("user").trim()), { role: fields.get("role") }],
};

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const kind = Object.keys(FORMS).find((name) => form.hasAttribute(`data-${name}`));
  if (!kind) return;
  event.preventDefault();
  const button = form.querySelector("button");
  const request = FORMS[kind](form.getAttribute(`data-${kind}`), new FormData(form), button);
  if (!request || !(await call(button, ...request)).answer) return;
  form.reset();
  await refresh();
  button.ariaBusy = null;
});

document.addEventListener("change", ({ target }) => {
  if (target.dataset.label) relabel(target);
  else if (target.closest("[data-predict]") && target.files[0]) predict(target);
});

// The page can be used before its scripts have come.
const tried = document.querySelector("[data-predict] input");
if (tried?.files[0]) predict(tried);

let saving = Promise.resolve(); // In turn, so that the last choice is the one that stays.

function relabel(select) {
  const label = select.value || null;
  saving = saving.then(async () => {
    const { problem } = await send("PUT", select.dataset.label, { label, new_class: false });
    if (!problem) return refresh();
    for (const option of select) option.selected = option.defaultSelected;
    complain(select, problem.detail);
  });
}

async function predict(input) {
  const [file] = input.files;
  const card = input.closest("[data-predict]");
  const place = card.querySelector(".answer");
  const body = new FormData();
  body.append("image", file);
  input.value = "";
  place.replaceChildren("Classifying…");
  const { answer, problem } = await send("POST", card.dataset.predict, body);
  if (problem) return place.replaceChildren(element("p", { className: "notice error" }, problem.detail));
  const [tone, state] = answer.accepted ? ["succeeded", "Accepted"] : ["unsure", answer.unknown ? "Unknown" : "Needs review"];
  const others = answer.label_set.slice(1);
  const picture = element("img", { src: URL.createObjectURL(file), alt: "", onerror: () => picture.remove() });
  place.replaceChildren(
    picture,
    element(
      "div",
      {},
      element("h3", {}, `${answer.label} `, element("span", { className: `pill ${tone}` }, state)),
      element("p", { className: "muted" }, `${Math.floor(100 * answer.confidence)}% sure${others.length ? `, or else ${others.join(", ")}` : ""}`),
    ),
  );
  refresh();
}
