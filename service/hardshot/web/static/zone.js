// Telling the server the viewer's time zone, in which it counts days.

import { link } from "./api.js";

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
const isTold = () => document.cookie.split("; ").includes(`hardshot_zone=${timeZone}`);

if (!isTold()) {
  document.cookie = `hardshot_zone=${timeZone}; path=${link("/").slice(0, -1) || "/"}; max-age=31536000; samesite=lax`;
  const used = document.querySelector("[data-zone]")?.dataset.zone;
  if (used && used !== timeZone && isTold()) location.reload();
}
