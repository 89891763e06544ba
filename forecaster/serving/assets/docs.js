// Displays /openapi.json, and sends the example request. The token stays in its input field, and is never stored.

// A browser takes seconds to lay out a longer text.
const MAX_DISPLAYED_CHARACTERS = 50_000;
const form = document.querySelector("#authorization");

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** `path` is made relative, so that the page also works behind a proxy that adds a prefix. */
function sendRequest(path, options = {}) {
  const token = form.elements.token.value.trim();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  return fetch(`.${path}`, { ...options, headers });
}

function createDefinitionList(title, descriptionsByName) {
  const items = Object.entries(descriptionsByName).flatMap(([name, { description }]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, description),
  ]);
  return [createElement("h3", {}, title), createElement("dl", {}, ...items)];
}

function formatCurlCommand(path, body) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const authorization = form.elements.token.value ? ' -H "Authorization: Bearer $FORECASTER_TOKEN"' : "";
  const url = new URL(`.${path}`, location);
  return `curl ${url} -H 'Content-Type: application/json'${authorization} -d ${quote(JSON.stringify(body))}`;
}

function createRequestForm(path, example) {
  const editor = createElement("textarea", { value: JSON.stringify(example, null, 1), rows: 12, spellcheck: false });
  editor.ariaLabel = "Request body";
  const status = createElement("output", {});
  const result = createElement("pre", { id: "response" });
  async function sendBody() {
    status.value = "Waiting for the server…";
    try {
      const response = await sendRequest(path, { method: "POST", body: editor.value });
      const text = JSON.stringify(await response.json(), null, 1);
      const isCut = text.length > MAX_DISPLAYED_CHARACTERS;
      result.textContent = text.slice(0, MAX_DISPLAYED_CHARACTERS);
      status.value = `Status ${response.status}${isCut ? ". Only the start of the response is shown." : ""}`;
    } catch (error) {
      status.value = `The request failed: ${error.message}`;
    }
  }
  return [
    createElement("h3", {}, "Example"),
    editor,
    createElement("p", {}, createElement("button", { onclick: sendBody }, "Send"), " ", status),
    result,
    createElement("h3", {}, "The example as a command"),
    createElement("pre", { id: "command" }, formatCurlCommand(path, example)),
  ];
}

function createRouteSection(path, method, operation) {
  const body = operation.requestBody?.content["application/json"];
  return createElement(
    "section",
    {},
    createElement("h2", {}, `${method.toUpperCase()} ${path}`),
    createElement("p", {}, operation.description),
    ...(body ? createDefinitionList("Keys of the body, each optional", body.schema.properties) : []),
    ...(body ? createRequestForm(path, body.example) : []),
    ...(body ? createDefinitionList("Responses", operation.responses) : []),
  );
}

async function showDescription() {
  const summary = document.querySelector("#summary");
  try {
    const response = await sendRequest("/openapi.json");
    const description = await response.json();
    form.hidden = response.status !== 401;
    if (!form.hidden) {
      summary.textContent = form.elements.token.value ? "That token is wrong." : "This server needs its token.";
      return;
    }
    summary.textContent = description.info.description;
    document.title = `${description.info["x-run"]}: forecaster API`;
    const sections = Object.entries(description.paths).flatMap(([path, operations]) =>
      Object.entries(operations).map(([method, operation]) => createRouteSection(path, method, operation)),
    );
    document.querySelector("#routes").replaceChildren(...sections);
  } catch (error) {
    summary.textContent = `The description did not load: ${error.message}`;
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  showDescription();
});
showDescription();
