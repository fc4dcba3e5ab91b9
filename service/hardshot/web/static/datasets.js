// The form that previews and uploads a data set. A refusal gets a button for each way past it.

import { call, link, say } from "./api.js";
import { fieldsOf } from "./dom.js";
import { problemView, readingView } from "./reading.js";

const form = document.getElementById("new-dataset");
const [upload, preview] = form.querySelectorAll(".actions button");
let chosen = {}; // What the user has overruled in reading this file.

function lock(locked) {
  for (const field of form.querySelectorAll("input, select")) field.disabled = locked;
}

async function send(button, parameters = {}) {
  if (upload.ariaBusy || preview.ariaBusy || !form.reportValidity()) return;
  Object.assign(chosen, parameters);
  const fields = Object.entries({ ...fieldsOf(form), ...chosen, dry_run: button === preview });
  const query = new URLSearchParams(fields.flatMap(([name, values]) => [values].flat().map((value) => [name, value])));
  lock(true); // Or the answer could be for another file than the form shows.
  const { answer, problem } = await call(button, "POST", `/v1/admin/datasets?${query}`, form.querySelector("[type=file]").files[0]);
  lock(false);
  const again = (choice) => send(button, choice);
  if (answer && button === preview) {
    preview.ariaBusy = null;
    say(button, ...readingView(answer, [], again));
  } else if (answer) {
    location.assign(link(`/admin?${new URLSearchParams({ dataset: answer.name })}`));
  } else if (problem?.files.length || problem?.choices?.length) {
    say(button, ...problemView(problem, again));
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  send(upload);
};
preview.onclick = () => send(preview);

// A preview and its choices outlast a change of name, and no other.
form.oninput = ({ target }) => {
  if (target.name !== "name") chosen = {};
  if (target.name !== "name" || !form.querySelector("table")) say(upload);
};
