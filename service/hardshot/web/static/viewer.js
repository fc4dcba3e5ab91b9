// A dialog that shows whichever image was clicked. It is an entry in the history, so Back closes it.

/** The images are the buttons that have a `data-{kind}`. `fill` prepares the dialog for one. */
export function view(dialog, kind, fill) {
  const buttons = [...document.querySelectorAll(`[data-${kind}]`)];
  const open = (button) => {
    fill(button);
    dialog.showModal();
  };
  const followHistory = () => {
    const button = buttons.find(({ dataset }) => dataset[kind] === history.state?.[kind]);
    if (button) open(button);
    else dialog.close();
  };

  for (const button of buttons) {
    button.onclick = ({ detail: clicks }) => {
      if (clicks > 1) return; // The first click closed the dialog that lay over this button.
      history.pushState({ [kind]: button.dataset[kind] }, "");
      open(button);
    };
  }

  // The second click of two lands in the dialog that the first has opened.
  dialog.addEventListener("mousedown", (event) => event.detail > 1 && event.preventDefault());
  dialog.onclick = (event) => {
    if (event.detail > 1) event.preventDefault();
    else if (event.target === dialog) dialog.close();
  };
  dialog.onclose = () => !dialog.open && history.state?.[kind] && history.back();

  addEventListener("popstate", followHistory);
  followHistory();
}

/** The button's thumbnail at once, and its larger picture when that has come. */
export function showPicture(image, button) {
  const small = button.querySelector("img").src;
  const large = new Image();
  large.onload = () => image.src === small && (image.src = large.src);
  [image.src, large.src] = [small, button.dataset.picture];
}
