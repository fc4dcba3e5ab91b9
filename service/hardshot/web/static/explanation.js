// Why a query got its label: its heat map, enlarged in a dialog beside its nearest examples.
//
// The open dialog is an entry in the history, so that Back closes it.

import { send } from "./api.js";
import { element } from "./dom.js";

const WAITING = { queued: "Waiting for a worker…", running: "Making the heat map…" };
const dialog = document.getElementById("explanation");
const part = (selector) => dialog.querySelector(selector);
const buttons = [...document.querySelectorAll("[data-explain]")];
const route = `/v1/episodes/${dialog.dataset.episode}/explanations`;
let latest = 0;

function write(texts) {
  for (const place of dialog.querySelectorAll("[data-text]")) {
    place.textContent = texts[place.dataset.text] ?? place.textContent;
  }
}

function showOnly(state) {
  for (const name of ["overlay", "waiting", "problem"]) part(`.${name}`).hidden = name !== state;
  part(".legend").style.visibility = state === "overlay" ? "" : "hidden";
}

function showNearest(examples) {
  const figures = examples.map(({ thumbnail_url: src, file, label }) => {
    const caption = element("figcaption", { className: "file", title: label }, label);
    return element("figure", {}, element("img", { src, alt: file, title: file }), caption);
  });
  part(".pictures > div").replaceChildren(part("h3"), ...figures);
}

function open(button) {
  const { explain: file, label, confidence } = button.dataset;
  const truth = button.closest("li").querySelector("select").dataset.label;
  const verdict = truth === label ? "Correct" : "Wrong";
  write({ file, label, confidence, truth, verdict, against: "" });
  part(".truth").hidden = !truth;
  part(".truth .pill").classList.toggle("wrong", truth !== label);
  part(".picture").src = button.querySelector("img").src;
  showNearest([]);
  dialog.showModal();
  explain(file);
}

async function explain(file) {
  const mine = ++latest;
  part("[role=status]").textContent = WAITING.queued;
  showOnly("waiting");
  let { answer, problem } = await send("POST", route, { file });
  if (answer && mine === latest) showNearest(answer.nearest_support);
  while (answer?.status in WAITING && mine === latest) {
    part("[role=status]").textContent = WAITING[answer.status];
    ({ answer, problem } = await send("GET", answer.url, null, { headers: { Prefer: "wait=1" } }));
  }
  problem ??= answer.error;
  if (!problem && mine === latest) {
    // Decoded before it is shown, or the last query's heat map would show for a moment.
    part(".overlay").src = answer.overlay_url;
    await part(".overlay").decode().catch(() => (problem = { detail: "The heat map did not load." }));
  }
  if (mine !== latest) return;
  part("[role=alert]").textContent = problem?.detail ?? "";
  showOnly(problem ? "problem" : "overlay");
  if (problem) return;
  write({ against: answer.against });
  part(".picture").src = answer.picture_url;
}

function followHistory() {
  const button = buttons.find(({ dataset }) => dataset.explain === history.state?.explain);
  if (button) open(button);
  else dialog.close();
}

for (const button of buttons) {
  button.onclick = ({ detail: clicks }) => {
    if (clicks > 1) return; // The first click closed the dialog that lay over this button.
    history.pushState({ explain: button.dataset.explain }, "");
    open(button);
  };
}

part(".problem button").onclick = () => {
  part("form button").focus();
  explain(history.state.explain);
};

// The second click of two lands in the dialog that the first has opened.
dialog.onmousedown = (event) => event.detail > 1 && event.preventDefault();
dialog.onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
  else if (event.target === dialog) dialog.close();
};

dialog.onclose = () => {
  if (dialog.open) return;
  latest++;
  if (history.state?.explain) history.back();
};

addEventListener("popstate", followHistory);
followHistory();
