// The form that uploads a data set. A refusal gets a button for each way past it.

import { call, link, say } from "./api.js";
import { fieldsOf } from "./dom.js";
import { problemView } from "./reading.js";

const form = document.getElementById("new-dataset");
const button = form.querySelector(".primary");

async function upload(chosen) {
  if (!form.reportValidity()) return;
  const fields = Object.entries({ ...fieldsOf(form), ...chosen });
  const query = new URLSearchParams(fields.flatMap(([name, values]) => [values].flat().map((value) => [name, value])));
  const { answer, problem } = await call(button, "POST", `/v1/admin/datasets?${query}`, form.querySelector("[type=file]").files[0]);
  if (answer) {
    location.assign(link(`/admin?${new URLSearchParams({ dataset: answer.name })}`));
  } else if (problem?.files.length || problem?.choices?.length) {
    say(button, ...problemView(problem, (parameters) => upload({ ...chosen, ...parameters })));
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  upload({});
};
form.oninput = () => button.ariaBusy || say(button);
