// Entry point. The static images and tables stay visible until this has run, and if it fails.

let seriesFragment = "";
const explorers = Array.from(
  document.querySelectorAll(".explorer"),
  (node) => new Explorer(node, (fragment) => replaceFragment((seriesFragment = fragment))),
);

/** Opens the series in the URL. After a link to a section, it restores the fragment of the selected series. */
function handleFragmentChange() {
  const selection = parseSeriesFragment();
  if (selection.id === null) return seriesFragment && replaceFragment(seriesFragment);
  seriesFragment = location.hash;
  const explorersWithSeries = explorers.filter((explorer) => explorer.findSeries(selection));
  for (const explorer of explorersWithSeries.length ? explorersWithSeries : explorers) explorer.openSeries(selection);
}

function handleSeriesLinkClick(event) {
  const link = event.target.closest("a[href^='#series=']");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  replaceFragment((seriesFragment = link.hash));
  explorers[0].openSeries(parseSeriesFragment(link.hash));
  explorers[0].node.scrollIntoView();
}

addEventListener("hashchange", handleFragmentChange);
addEventListener("click", handleSeriesLinkClick);
handleFragmentChange();

for (const node of document.querySelectorAll(".data-table")) new DataTable(node, explorers.length > 0);

document.body.classList.add("scripted");

for (const figure of document.querySelectorAll("figure[data-chart]")) {
  const chart = JSON.parse(figure.dataset.chart);
  const interactiveChart = new InteractiveChart(figure.querySelector("figcaption").textContent);
  for (const mark of chart.marks) for (const name of ["x", "y", "yUpper"]) mark[name] &&= decodeArray(mark[name]);
  const digits = computeDigits(computeExtent(chart.marks.map((mark) => mark.y)));
  figure.append(interactiveChart.node);
  interactiveChart.setChart({ ...chart, digits, timeAxis: new TimeAxis(chart.timeZone) });
}
