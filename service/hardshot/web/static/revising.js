// Making a revision: once however often it is asked for, and never unawares from an outdated one.

import { call, complain, link, offer, send } from "./api.js";

/** For an Idempotency-Key. Not randomUUID, which a page without HTTPS lacks. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** Gives {answer: {images, newer}} or {problem}. */
export function summarise(episode) {
  return send("GET", `/episodes/${episode}/summary`);
}

export function show(episode) {
  location.assign(link(`/episodes/${episode}`));
}

/** After a 409. `newest` is [a button's text before the revision's number, what it does with its id]. */
export async function offerNewer(button, episode, [text, take], anyway) {
  const newer = (await summarise(episode)).answer?.newer;
  const which = newer ? `Revision ${newer.number}` : "A newer revision";
  complain(button, `${which} has been made since this one. Nothing was saved.`);
  if (newer) offer(button, `${text} ${newer.number}`, () => take(newer.id));
  offer(button, "Go on from this one", anyway);
}

export async function revise(button, episode, changes, { key, saved, newest = ["Go to revision", show] }) {
  const attempt = async (ifNewest) => {
    const url = `/v1/episodes/${episode}/revisions?if_newest=${ifNewest}`;
    const { answer, problem } = await call(button, "POST", url, changes, { "Idempotency-Key": key });
    if (problem?.code === "newer_revision") await offerNewer(button, episode, newest, () => attempt(false));
    if (!answer) return;
    saved?.();
    show(answer.id);
  };
  await attempt(true);
}
