// Classes that are made by hand: a box for each, and one for the images to classify.

import { counted } from "./dom.js";
import { receive } from "./dropped.js";
import { folderOf, showPreviews } from "./previews.js";

const PREVIEWS = 24;
const builder = document.getElementById("builder");
const queries = document.getElementById("queries");
const adder = document.getElementById("add-class");
const inherited = JSON.parse(builder.dataset.classes);
const boxes = new Map(); // Each box's items.

const nameField = (box) => box.querySelector("[type=text]");
const labelOf = (box) => nameField(box)?.value.trim().normalize();
const folderName = ({ path }) => folderOf(path).split("/").pop();
const foldersIn = (box) => [...new Set(boxes.get(box).map(folderName))].filter(Boolean);

export function boxedItems() {
  return [...boxes.values()].flat();
}

export function showBoxes() {
  for (const [box, items] of boxes) {
    showPreviews(box.querySelector(".previews"), items, PREVIEWS, (item) => {
      items.splice(items.indexOf(item), 1);
      changed();
    });
    const [folders, notice] = [foldersIn(box), box.querySelector(".mixed")];
    if (!notice) continue;
    notice.hidden = folders.length < 2;
    notice.firstChild.textContent = `This class holds ${counted(folders.length, "folder")}: ${folders.slice(0, 5).join(", ")}${folders.length > 5 ? "…" : "."}`;
  }
}

/** Each goes to the class of its folder's name, which is made if need be. Loose ones are queries. */
export function addByFolder(items) {
  for (const [name, group] of Map.groupBy(items, folderName)) {
    const all = [...boxes.keys()];
    const unused = all.find((box) => labelOf(box) === "" && !boxes.get(box).length);
    const box = name ? (all.find((each) => labelOf(each) === name) ?? unused ?? addClass()) : queries;
    if (name) nameField(box).value = name;
    boxes.get(box).push(...group);
  }
  changed();
}

/** Gives each item the `sentAs` by which the service will name it. Throws what is still to do. */
export function boxesBody() {
  const [body, labels] = [new FormData(), new Set()];
  for (const [box, items] of boxes) {
    const label = labelOf(box);
    if (label === "" && items.length) throw new RangeError("Give each class a name.");
    if (label && !items.length && !inherited.includes(label)) {
      throw new RangeError(`Add examples of “${label}”, or remove that class.`);
    }
    if (labels.has(label)) throw new RangeError(`Two classes are called “${label}”.`);
    if (label) labels.add(label);
    for (const [name, item] of byUniqueName(items)) {
      item.sentAs = `${label ? `support/${label}` : "query"}/${name}`;
      body.append(label ? `support[${label}]` : "query", item.file, name);
    }
  }
  if (!boxedItems().length) throw new RangeError("Add some images first.");
  if (!labels.size) throw new RangeError("Give examples of each class, or of good parts alone.");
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

function changed() {
  showBoxes();
  builder.dispatchEvent(new Event("input", { bubbles: true }));
}

function splitByFolder(box) {
  const { loose = [], inFolders = [] } = Object.groupBy(boxes.get(box), (item) => (folderName(item) ? "inFolders" : "loose"));
  boxes.set(box, loose);
  if (!loose.length && !nameField(box).readOnly) nameField(box).value = "";
  addByFolder(inFolders);
}

function addBox(box) {
  boxes.set(box, []);
  receive(box, (items) => {
    boxes.get(box).push(...items);
    if (labelOf(box) !== "") return changed();
    const folders = foldersIn(box);
    if (folders.length > 1) return splitByFolder(box);
    nameField(box).value = folders[0] ?? "";
    changed();
  });
}

function addClass(name = "") {
  const box = document.getElementById("class-box").content.firstElementChild.cloneNode(true);
  Object.assign(nameField(box), { value: name, readOnly: Boolean(name) });
  nameField(box).onkeydown = ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing) box.querySelector("[type=file]").focus();
  };
  const [remove, split] = box.querySelectorAll("button");
  remove.hidden = Boolean(name);
  remove.onclick = () => {
    boxes.delete(box);
    box.remove();
    adder.focus();
    changed();
  };
  split.onclick = () => splitByFolder(box);
  addBox(document.getElementById("classes").appendChild(box));
  return box;
}

adder.onclick = () => nameField(addClass()).focus();
(inherited.length ? inherited : ["", ""]).forEach((name) => addClass(name));
addBox(queries);
