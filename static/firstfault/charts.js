// Draws each <plotly-chart> from the JSON inside it, in the colours of the theme. See webapp/charts/chart.py.
const NARROW = 560;
const WIDE = 900;
const LEGEND_LINE = 29; // a chart's own height has room for a legend of one line
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: false, showAxisDragHandles: false };

let library;
function loadPlotly(address) {
  return (library ??= new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: address, onload, onerror }));
  }));
}

function look(zoomable) {
  const axis = { gridcolor: "var(--line)", linecolor: "var(--line-strong)", zeroline: false, automargin: true, title: { standoff: 8, font: { size: 12 } } };
  const family = getComputedStyle(document.body).fontFamily;
  return {
    font: { family, size: 12, color: "var(--muted)" },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    colorway: ["var(--accent)", "var(--muted)", "var(--text)"],
    margin: { l: 8, r: 8, t: 8, b: 8, pad: 4 },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: "var(--surface)", bordercolor: "var(--line-strong)", font: { family, size: 12, color: "var(--text)" } },
    dragmode: zoomable ? "zoom" : false,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", font: { color: "var(--text)" } },
    xaxis: { ...axis, showgrid: false, fixedrange: !zoomable },
    yaxis: { ...axis, fixedrange: true },
  };
}

// Plotly needs plain colours, so "var(--accent)/0.5" is looked up here, under any key that names a colour.
function themed(figure, probe) {
  const known = new Map();
  function resolve(text) {
    const [, token, opacity = 1] = text.match(/^(var\(--[\w-]+\))(?:\/([\d.]+))?$/) ?? [];
    if (!token) return text;
    if (!known.has(token)) {
      probe.style.color = token;
      known.set(token, getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3));
    }
    return `rgba(${known.get(token)},${opacity})`;
  }
  function walk(value, isColour) {
    if (typeof value === "string") return isColour ? resolve(value) : value;
    if (Array.isArray(value)) return value.map((each) => walk(each, isColour));
    if (value === null || typeof value !== "object") return value;
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, walk(each, key.includes("color"))]));
  }
  return walk(figure, false);
}

function overlaid(under, over) {
  const isObject = (value) => value?.constructor === Object;
  if (!isObject(under) || !isObject(over)) return over;
  return { ...under, ...Object.fromEntries(Object.entries(over).map(([key, value]) => [key, overlaid(under[key], value)])) };
}

function linkOf({ points: [point] }) {
  let link = point.data.links;
  for (const index of [point.pointNumber].flat()) if (Array.isArray(link)) link = link[index];
  return typeof link === "string" && new URL(link, location).origin === location.origin ? link : null;
}

class PlotlyChart extends HTMLElement {
  connectedCallback() {
    this.figure = JSON.parse(this.querySelector("script").textContent);
    this.plot = this.querySelector(".plot");
    this.height = parseInt(this.plot.style.height);
    this.range = this.figure.zooms[0]?.slice(1);
    for (const button of this.querySelectorAll("[data-zoom]")) button.onclick = () => this.zoom(button.dataset.zoom);
    // Also fires once at the start, and when a folded chart is opened.
    this.sizes = new ResizeObserver(() => this.draw());
    this.sizes.observe(this.plot);
  }

  disconnectedCallback() {
    this.sizes.disconnect();
    window.Plotly?.purge(this.plot);
  }

  zoom(index) {
    this.range = this.figure.zooms[index].slice(1);
    this.press(index);
    this.draw();
  }

  press(index) {
    for (const button of this.querySelectorAll("[data-zoom]")) button.ariaPressed = button.dataset.zoom == index;
  }

  async draw() {
    if (!this.plot.clientWidth) return;
    try {
      await loadPlotly(this.figure.library);
    } catch {
      this.plot.textContent = "The chart could not be loaded. Reload the page to try again.";
      return;
    }
    const width = this.plot.clientWidth;
    if (!width) return;
    const isOpening = width >= WIDE && String(this.range) === String(this.figure.zooms[0]?.slice(1));
    let layout = overlaid(this.figure.layout, width < NARROW ? this.figure.narrow : isOpening ? this.figure.opening : {});
    // A legend falls into one tall column unless its longest entry fits twice in the width.
    if (width < NARROW) layout = { ...layout, legend: { font: { size: 10 }, ...layout.legend } };
    layout = { ...layout, width, height: this.plot.clientHeight, template: { layout: look(Boolean(this.range)) } };
    if (this.range) layout = overlaid(layout, { xaxis: { range: this.range } });
    const data = this.figure.traces.map((trace) => (trace.hovertext ? { hoverinfo: "text", ...trace } : trace));
    const isNew = !this.plot.on;
    const drawn = Plotly.react(this.plot, { ...themed({ data, layout }, this.querySelector("script")), config: CONFIG });
    if (isNew) this.listen();
    await drawn;
    this.makeRoomForLegend();
    this.dataset.drawn = "";
  }

  // Plotly takes a legend's room from the plot, which on a phone can leave none. The new height draws the chart again.
  makeRoomForLegend() {
    const legend = Number(this.plot.querySelector(".legend .bg")?.getAttribute("height") ?? 0);
    this.plot.style.height = `${this.height + Math.max(0, Math.round(legend) - LEGEND_LINE)}px`;
  }

  listen() {
    this.plot.on("plotly_hover", (event) => this.plot.classList.toggle("on-link", Boolean(linkOf(event))));
    this.plot.on("plotly_unhover", () => this.plot.classList.remove("on-link"));
    this.plot.on("plotly_click", (event) => {
      const link = linkOf(event);
      if (link && (event.event.ctrlKey || event.event.metaKey)) window.open(link);
      else if (link) location.assign(link); // a fragment inside a folded part also unfolds it
    });
    this.plot.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change)) return;
      this.range = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      this.press(-1);
      this.draw();
    });
  }
}

customElements.define("plotly-chart", PlotlyChart);

const redraw = () => document.querySelectorAll("plotly-chart").forEach((chart) => chart.draw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
new MutationObserver(redraw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
