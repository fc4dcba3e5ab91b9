// Showing a key or a secret, which the service gives only once.

import { say } from "./api.js";
import { element } from "./dom.js";

export function showSecret(button, text, secret) {
  const code = element("code", { className: "secret" }, secret);
  const copy = element("button", { type: "button", className: "small" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    // Without TLS there is no navigator.clipboard.
    const copied = await navigator.clipboard?.writeText(secret).then(() => true, () => false);
    copy.textContent = copied || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  };
  say(button, element("div", { className: "notice succeeded heading", role: "status" }, element("p", {}, text, code), copy));
}
