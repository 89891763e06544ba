// Keeps the selected series in the URL's fragment, as #series=ID or #series=ID&target=NAME.

function formatSeriesFragment(id, target) {
  return `#${new URLSearchParams(target ? { series: id, target } : { series: id })}`;
}

/** Returns the `id` and `target` in `fragment`. Each is null if it is absent. */
function parseSeriesFragment(fragment = location.hash) {
  const parameters = new URLSearchParams(fragment.slice(1));
  return { id: parameters.get("series"), target: parameters.get("target") };
}

/** Adds no history entry, so the Back button does not step through every selected series. */
function replaceFragment(fragment) {
  try {
    history.replaceState(null, "", fragment);
  } catch {
    // Some browsers refuse this in a sandbox, or when it is called too often. The URL is then only out of date.
  }
}
