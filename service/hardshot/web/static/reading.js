// How the service reads an upload, or why it cannot: classes, roles, counts and what is skipped.

import { plainly } from "./api.js";
import { counted, element } from "./dom.js";
import { folderOf, showPreviews } from "./previews.js";

const PREVIEWS = 150;
const MOST_IN_A_ROW = 8;
const UNREADABLE = ["unreadable_image", "image_too_large", "bad_archive"];

/** A refusal, with a button for each way past it. `choose` gets that way's parameters. */
export function problemView({ code, detail, files, more_files: more = 0, choices = [] }, choose) {
  const which = files.length + more === 1 ? "that file" : `those ${counted(files.length + more, "file")}`;
  const skip = { description: `Go on without ${which}`, parameters: { skip_unreadable: "true" } };
  const canSkip = UNREADABLE.includes(code) && files.length && !document.querySelector("[name=skip_unreadable]").checked;
  const ways = canSkip ? [skip] : choices;
  return [element("p", { className: "notice error", role: "alert" }, detail), ...choiceButtons(ways, choose)];
}

/** With `remove`, each preview has a button that calls it. */
export function readingView(reading, items, choose, remove) {
  const byPath = new Map(items.map((item) => [item.path, item]));
  const byLabel = Map.groupBy(reading.images, ({ label }) => label);
  // A large data set's reading lists only some of its images, but counts them all.
  const columns = reading.learned ? [reading.learned, reading.test, {}] : [reading.support, reading.queries];
  const totals = columns.map((each) => new Map(Object.entries(each)));
  totals.at(-1).set(null, reading.unlabelled);
  const labels = [...reading.classes, null].filter((label) => totals.some((each) => each.get(label)));
  const table = document.getElementById("reading-table").content.firstElementChild.cloneNode(true);
  const headings = table.querySelectorAll("th.number");
  const row = (label) => {
    const { support = [], query = [] } = Object.groupBy(byLabel.get(label) ?? [], ({ role }) => role);
    const known = [...support, ...query].map(({ file }) => byPath.get(file)).filter(Boolean);
    const name = label === null ? element("i", {}, "No label") : element("b", {}, label);
    const counts = totals.map((each) => element("td", { className: "number" }, each.get(label) ? each.get(label).toLocaleString("en") : "–"));
    counts.forEach((cell, n) => (cell.dataset.label = headings[n].textContent));
    const pictures = element("td", { className: "wide" }, previews(known, labels.length, remove));
    return element("tr", {}, element("td", {}, name), ...counts, pictures);
  };
  table.tBodies[0].append(...labels.map(row));
  return [
    element("p", { role: "status" }, reading.layout),
    ...reading.warnings.map(warningView),
    ...choiceButtons(reading.choices, choose),
    labels.length ? table : element("p", { className: "notice warning" }, "It adds no images."),
  ];
}

/** Without a reading, the files are shown as they lie. */
export function foldersView(items, remove) {
  const folders = [...Map.groupBy(items, ({ path }) => folderOf(path))].sort(([a], [b]) => a.localeCompare(b));
  const faulty = folders.filter(([, files]) => files.some(({ fault }) => fault));
  const shown = (faulty.length ? faulty : folders).slice(0, PREVIEWS);
  return shown.flatMap(([folder, files]) => [element("h3", {}, folder), previews(files, shown.length, remove)]);
}

function previews(items, rows, remove) {
  const list = element("ul", { className: "previews" });
  showPreviews(list, items, Math.min(MOST_IN_A_ROW, Math.floor(PREVIEWS / rows)), remove);
  return list;
}

function warningView({ message, files, more_files: more }) {
  const notice = element("div", { className: "notice warning" }, plainly(message));
  if (files.every((file) => message.includes(file))) return notice;
  const list = element("p", { className: "muted" }, files.join(", "), more ? `, and ${more.toLocaleString("en")} more` : "");
  notice.append(element("details", {}, element("summary", {}, counted(files.length + more, "file")), list));
  return notice;
}

function choiceButtons(choices, choose) {
  const button = ({ description, parameters }) => {
    // By the second click of two, another choice may have taken this one's place.
    const onclick = ({ detail: clicks }) => clicks > 1 || choose(parameters);
    return element("button", { type: "button", onclick }, description);
  };
  return choices.length ? [element("div", { className: "actions choices" }, ...choices.map(button))] : [];
}
