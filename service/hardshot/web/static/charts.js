// Drawing the figures that the server put in data-figure, in the page's colours.

import { element } from "./dom.js";

const drawn = new WeakMap();
let loading;

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(true));

export async function drawCharts(again = false) {
  for (const chart of document.querySelectorAll("[data-figure]")) {
    await (loading ??= loadPlotly());
    if (again || drawn.get(chart) !== chart.dataset.figure) await draw(chart);
  }
}

function loadPlotly() {
  const src = new URL("plotly.min.js", import.meta.url);
  return new Promise((onload) => document.head.append(element("script", { src, onload })));
}

async function draw(chart) {
  const first = !drawn.has(chart);
  drawn.set(chart, chart.dataset.figure);
  const { data, layout } = JSON.parse(chart.dataset.figure);
  const { color, fontFamily } = getComputedStyle(chart);
  layout.font = { color, family: fontFamily, size: 12 };
  layout.paper_bgcolor = layout.plot_bgcolor = "transparent";
  layout.yaxis.gridcolor = getComputedStyle(chart.closest(".card")).borderTopColor;
  await Plotly.react(chart, data, layout, { displayModeBar: false, responsive: true });
  if (!first) return;
  chart.on("plotly_click", ({ points: [{ id }] }) => id && location.assign(id));
  chart.on("plotly_hover", ({ points: [{ id }] }) => chart.classList.toggle("leads", Boolean(id)));
  chart.on("plotly_unhover", () => chart.classList.remove("leads"));
}
