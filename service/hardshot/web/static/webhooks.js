// The form that adds a webhook, whose checkboxes make one list.

import { call, complain, say } from "./api.js";
import { element } from "./dom.js";
import { refresh } from "./live.js";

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
  const text = "The secret that signs its requests is shown this once, so copy it now: ";
  say(button, element("p", { className: "notice succeeded", role: "status" }, text, element("code", {}, answer.secret)));
  await refresh();
  button.ariaBusy = null;
});
