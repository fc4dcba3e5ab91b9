// An example, or an image of a finding, enlarged.

import { showPicture, view } from "./viewer.js";

const dialog = document.getElementById("enlarged");

view(dialog, "enlarge", (button) => {
  dialog.querySelector("h2").textContent = button.dataset.caption;
  dialog.querySelector(".file").textContent = button.dataset.enlarge;
  showPicture(dialog.querySelector("img"), button);
});
