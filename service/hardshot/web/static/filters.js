// The filters' form, which always shows what the page was made with.

const form = document.getElementById("filters");

// After Back, a browser puts back what was last typed, beside the figures from before that.
addEventListener("pageshow", ({ persisted }) => {
  const [{ type }] = performance.getEntriesByType("navigation");
  if (persisted || type === "back_forward") setTimeout(() => form?.reset());
});

form?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

const fold = form?.querySelector("details[data-folds]");
if (fold && getComputedStyle(fold.querySelector("summary")).display !== "none") fold.open = false;
