// DOM helpers. Text is inserted only as text nodes, so a series name is never parsed as markup.

function createElement(tag, attributes = {}, ...children) {
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  setChildren(node, ...children);
  return node;
}

/** Replaces the children of `node`. Nested arrays are flattened, and falsy children are skipped. */
function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(2).filter(Boolean));
}

function createButton(text, description, onclick) {
  return createElement("button", { type: "button", title: description, "aria-label": description, onclick }, text);
}

function createLabel(text, control) {
  control.setAttribute("aria-label", text);
  return createElement("label", {}, text, control);
}

/** `choices` are [value, text] pairs. The selected value is kept if it is still among them. */
function setOptions(select, choices) {
  const previousValue = select.value;
  setChildren(
    select,
    choices.map(([value, text]) => createElement("option", { value }, text)),
  );
  if (choices.some(([value]) => String(value) === previousValue)) select.value = previousValue;
  return select;
}

/** `isNumericColumn` takes a column index and returns whether that column is right-aligned. */
function createTable(name, header, rows, isNumericColumn) {
  const createRow = (tag, cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell, column) => createElement(tag, isNumericColumn(column) ? { class: "number" } : {}, cell)),
    );
  const body = createElement(
    "table",
    {},
    createRow("th", header),
    rows.map((cells) => createRow("td", cells)),
  );
  return createElement("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": name }, body);
}
