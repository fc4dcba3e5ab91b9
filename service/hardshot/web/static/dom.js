// Making elements. Their children are nodes or text, so a name can never become markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** A form's fields that are filled in. An option may stand for another field than its list does. */
export function fieldsOf(form) {
  const fields = {};
  for (const input of form.querySelectorAll("[name]")) {
    const name = input.selectedOptions?.[0].dataset.name ?? input.name;
    if (input.type === "checkbox") fields[name] = input.checked;
    else if (input.value) fields[name] = input.type === "number" ? input.valueAsNumber : input.value;
  }
  return fields;
}
