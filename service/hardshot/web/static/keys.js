// The form that makes a key. It starts afresh each time, so that no one becomes an admin by chance.

import { call } from "./api.js";
import { fieldsOf } from "./dom.js";
import { refresh } from "./live.js";
import { showSecret } from "./secret.js";

const form = document.getElementById("new-key");
const folded = (name) => name.normalize("NFKC").toUpperCase().replace(/\s+/g, " ");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [button, fields] = [form.querySelector("button"), fieldsOf(form)];
  const user = fields.user.trim();
  const users = [...document.getElementById("users").options].map((option) => option.value);
  const alike = !users.includes(user) && users.find((name) => folded(name) === folded(user));
  if (alike && !confirm(`There is already a user “${alike}”. “${user}” would be another, who cannot see their episodes.\n\nMake “${user}” all the same?`)) return;
  const { answer } = await call(button, "POST", "/v1/admin/keys", fields);
  if (!answer) return;
  form.reset();
  showSecret(button, `This ${answer.admin ? "admin " : ""}key for ${answer.user} is shown this once, so copy it now: `, answer.key);
  await refresh();
  button.ariaBusy = null;
});
