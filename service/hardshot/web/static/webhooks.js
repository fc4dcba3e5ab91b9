// The form that adds a webhook, whose checkboxes make one list.

import { call, complain } from "./api.js";
import { refresh } from "./live.js";
import { showSecret } from "./secret.js";

const form = document.getElementById("new-webhook");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  const fields = new FormData(form);
  const events = fields.getAll("events");
  if (!events.length) return complain(button, "Choose at least one event.");
  const { answer } = await call(button, "POST", "/v1/webhooks", { url: fields.get("url"), events });
  if (!answer) return;
  form.reset();
  showSecret(button, "The secret that signs its requests is shown this once, so copy it now: ", answer.secret);
  await refresh();
  button.ariaBusy = null;
});
