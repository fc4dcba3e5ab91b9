// A list of files that are about to be uploaded: those at fault, and the first few of the others.

import { element } from "./dom.js";

const MOST_FAULTS = 50;
const pictures = new WeakMap();

export function folderOf(path) {
  return path.replace(/\/?[^/]*$/, "");
}

/** With `remove`, each has a button that calls it. An item's `fault` is shown beside it. */
export function showPreviews(list, items, most, remove) {
  const faulty = items.filter(({ fault }) => fault).slice(0, MOST_FAULTS);
  const shown = [...faulty, ...items.filter(({ fault }) => !fault).slice(0, most)];
  list.replaceChildren(...shown.map((item) => preview(item, remove)));
  if (items.length > shown.length) {
    const more = element("span", { className: "blank" }, `+${items.length - shown.length}`);
    list.append(element("li", {}, more));
  }
}

function preview(item, remove) {
  const name = item.path.split("/").pop();
  const text = element("p", { title: item.path }, item.fault ? `${name} ${item.fault}.` : name);
  const tile = element("li", { className: item.fault ? "fault" : "" }, picture(item), text);
  if (remove) {
    const onclick = () => remove(item);
    tile.append(element("button", { type: "button", ariaLabel: `Remove ${name}`, onclick }, "×"));
  }
  return tile;
}

/** The file's suffix, until the browser has shown that it can draw it. */
function picture(item) {
  if (!pictures.has(item)) {
    const suffix = item.path.match(/\.(\w{1,4})$/)?.[1] ?? "";
    const blank = element("span", { className: "blank" }, suffix.toUpperCase());
    const image = element("img", { alt: "" });
    image.onload = () => {
      pictures.set(item, image);
      blank.replaceWith(image);
    };
    pictures.set(item, blank);
    item.blob().then((blob) => blob && (image.src = URL.createObjectURL(blob)), () => {});
  }
  return pictures.get(item);
}
