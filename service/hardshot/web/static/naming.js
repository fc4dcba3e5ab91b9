// Asking for a name, in a dialog.

import { complain, say } from "./api.js";

const dialog = document.getElementById("naming");
const [input, list] = ["input", "datalist"].map((name) => dialog.querySelector(name));
const [accept, cancel] = dialog.querySelectorAll("button");

/** `take(name, button)` gives nothing to accept it, a complaint, or false to stay open. */
export function askName({ title, help = "", verb, value = "", suggestions = [] }, take) {
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = help;
  accept.textContent = verb;
  input.value = value;
  list.replaceChildren(...suggestions.map((name) => new Option(name, name)));
  say(accept);
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    const objection = await take(input.value.trim().normalize(), accept);
    if (objection) complain(accept, objection);
    else if (objection !== false) dialog.close();
  };
  dialog.showModal();
  input.select();
}

input.oninput = () => say(accept);
cancel.onclick = () => dialog.close();
