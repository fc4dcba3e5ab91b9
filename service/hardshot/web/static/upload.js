// The form for a new episode or for more images: one folder or zip, or else boxes of classes.

import { call, complain, link } from "./api.js";
import { counted, element } from "./dom.js";
import { receive } from "./dropped.js";
import { showPreviews } from "./previews.js";
import { listZip } from "./zip.js";

const PREVIEWS = 150;
const $ = (selector, within = document) => within.querySelector(selector);
const form = $("#upload");
const inherited = JSON.parse(form.dataset.classes);
const boxes = new Map(); // Each box's items.
let whole = null; // The folder or zip: {title, items, zip}.

function addBox(box) {
  boxes.set(box, []);
  receive(box, (items) => {
    boxes.get(box).push(...items);
    const name = $("[type=text]", box);
    if (name && !name.value && items[0]?.path.includes("/")) name.value = items[0].path.split("/")[0];
    show();
  });
}

function addClass(name = "") {
  const box = $("#class-box").content.firstElementChild.cloneNode(true);
  Object.assign($("[type=text]", box), { value: name, readOnly: Boolean(name) });
  $("button", box).hidden = Boolean(name);
  $("button", box).onclick = () => {
    boxes.delete(box);
    box.remove();
    $("#add-class").focus();
  };
  addBox($("#classes").appendChild(box));
  return box;
}

async function takeWhole(items) {
  const [first] = items;
  if (!first) return;
  const zip = items.length === 1 && /\.zip$/i.test(first.path) ? first.file : null;
  const tops = new Set(items.map(({ path }) => path.split("/")[0]));
  const title = tops.size === 1 ? [...tops][0] : "";
  whole = { title, zip, items: zip ? await listZip(zip) : items };
  suggestName(title.replace(/\.zip$/i, "").slice(0, 200));
  show();
  $("#chosen button").focus();
}

/** Unless one has been typed. */
function suggestName(name) {
  const field = $("[name=name]");
  if (field) field.defaultValue = name;
}

function show() {
  $("#whole").hidden = $("#builder").hidden = Boolean(whole);
  $("#chosen").hidden = !whole;
  if (whole) return showWhole();
  for (const [box, items] of boxes) showPreviews($(".previews", box), items, 24, remover(items));
}

function showWhole() {
  const { title, items, zip } = whole;
  const count = items.length ? counted(items.length, "file") : "";
  $("#chosen h2").textContent = [title, count].filter(Boolean).join(": ");
  const folders = [...Map.groupBy(items, ({ path }) => path.replace(/\/?[^/]*$/, ""))];
  const each = Math.min(12, Math.floor(PREVIEWS / folders.length));
  const parts = folders.sort(([a], [b]) => a.localeCompare(b)).flatMap(([folder, files]) => {
    const list = element("ul", { className: "previews" });
    showPreviews(list, files, each, zip ? null : remover(items));
    return [element("h3", {}, folder), list];
  });
  $("#chosen .stack").replaceChildren(...parts);
}

function remover(items) {
  return (item) => {
    items.splice(items.indexOf(item), 1);
    show();
  };
}

/** Gives each item the `sentAs` by which the service will name it. */
function requestBody() {
  const body = new FormData();
  for (const item of whole?.items ?? []) {
    item.sentAs = item.path;
    if (!whole.zip) body.append("folder", item.file, item.path);
  }
  if (whole) return whole.zip ?? body;
  const labels = new Set();
  for (const [box, items] of boxes) {
    const label = $("[type=text]", box)?.value.trim().normalize();
    if (label === "" && items.length) throw new RangeError("Give each class a name.");
    if (label && !items.length && !inherited.includes(label)) {
      throw new RangeError(`Add examples of “${label}”, or remove that class.`);
    }
    if (label && labels.has(label)) throw new RangeError(`Two classes are called “${label}”.`);
    labels.add(label);
    for (const [name, item] of byUniqueName(items)) {
      item.sentAs = `${label ? `support/${label}` : "query"}/${name}`;
      body.append(label ? `support[${label}]` : "query", item.file, name);
    }
  }
  if (body.keys().next().done) throw new RangeError("Add some images first.");
  return body;
}

function byUniqueName(items) {
  const named = new Map();
  for (const item of items) {
    const given = item.file.name.normalize();
    let name = given;
    for (let n = 2; named.has(name); n++) name = given.replace(/(\.[^.]*)?$/, `-${n}$1`);
    named.set(name, item);
  }
  return named;
}

function chosenItems() {
  return whole?.items ?? [...boxes.values()].flat();
}

// A browser brings back what was typed, but not the files.
onbeforeunload = (event) => {
  if (chosenItems().length) event.preventDefault();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  const button = $(".primary", form);
  let body;
  try {
    body = requestBody();
  } catch (error) {
    return complain(button, error.message);
  }
  const url = `${form.action}?${new URLSearchParams(new FormData(form))}`;
  const { answer, problem } = await call(button, "POST", url, body);
  if (answer) {
    onbeforeunload = null;
    location.assign(link(form.dataset.next + answer.id));
  }
  if (!problem) return;
  const faults = new Map(problem.files.map((file) => [file, "is at fault: see the message below"]));
  for (const [file, reason] of Object.entries(problem.reasons)) faults.set(file, reason);
  for (const item of chosenItems()) item.fault = faults.get(item.sentAs);
  show();
  $(".fault")?.scrollIntoView({ block: "center" });
};

$("#add-class").onclick = () => $("[type=text]", addClass()).focus();
$("#chosen button").onclick = () => {
  whole = null;
  suggestName("");
  show();
  $("#whole input").focus();
};
receive($("#whole"), takeWhole);
(inherited.length ? inherited : ["", ""]).forEach((name) => addClass(name));
addBox($("#queries"));
