// Shapes a rule of cut-offs: a chart to drag them on, and boxes to type them in.
import { branchColour, button, count, h, number, put, s } from "./dom.js";
import { frame, tickOf } from "./gauges.js";

const HEIGHT = 140, WORTH = 36;

export function cutsEditor(app, chart, draft) {
  const box = h("div", { class: "profile" }), boxes = h("div", { class: "row cuts" });
  const marks = s("g"), bands = s("g"), n = chart.rows.length - 1, missing = chart.rows[n] + (chart.heldRows?.[n] ?? 0);
  let plot, svg, places = [], dragged = null;

  const nearest = (event) => {
    const gaps = chart.stops.map(([at]) => Math.abs(plot.x(at) - event.clientX + svg.getBoundingClientRect().x));
    return chart.stops[gaps.indexOf(Math.min(...gaps))];
  };

  /** Puts a cut-off on a round value, unless another is there. */
  function move(i, stop) {
    if (!stop || draft.rule.cuts.includes(stop[1])) return;
    places[i] = stop[0];
    const cuts = [...draft.rule.cuts];
    cuts[i] = stop[1];
    draft.change({ cuts });
    drawCuts();
  }

  function add() {
    const bounds = [0, ...places, n].sort((a, b) => a - b);
    const room = ([at]) => Math.min(...bounds.map((bound) => Math.abs(bound - at)));
    move(draft.rule.cuts.length, [...chart.stops].sort((a, b) => room(b) - room(a))[0]);
  }

  function remove(i) {
    places.splice(i, 1);
    draft.change({ cuts: draft.rule.cuts.toSpliced(i, 1) });
    drawCuts();
  }

  function nudge(i, event) {
    const stop = {
      ArrowUp: () => chart.stops.find(([at]) => at > places[i] + 1e-9),
      ArrowDown: () => chart.stops.findLast(([at]) => at < places[i] - 1e-9),
    }[event.key];
    if (stop) move(i, stop()), event.preventDefault();
  }

  function drawMarks() {
    const bounds = [0, ...places.toSorted((a, b) => a - b), n];
    put(bands, bounds.slice(1).map((end, i) => s("rect", {
      class: "band", x: plot.x(bounds[i]), width: plot.x(end) - plot.x(bounds[i]), y: 0, height: HEIGHT - 18, style: { fill: branchColour(i) },
    })));
    put(marks, places.map((at, i) => s("g", { class: "cut", transform: `translate(${plot.x(at)})`, "data-cut": i },
      s("rect", { class: "target", x: -8, width: 16, height: HEIGHT + WORTH }), s("line", { y2: HEIGHT - 18 }),
      s("line", { y1: HEIGHT, y2: HEIGHT + WORTH }), s("rect", { class: "grip", x: -5, width: 10, height: 18, rx: 3 }))));
  }

  function drawCuts() {
    const typed = (i, event) => draft.change({ cuts: draft.rule.cuts.with(i, event.target.value.trim()) });
    drawMarks();
    put(boxes, h("span", { class: "faint" }, "Cut at"), draft.rule.cuts.map((cut, i) => h("span", { class: "pair" },
      h("input", {
        value: cut, key: `cut ${i}`, "aria-label": `Cut-off ${i + 1}`, title: "Type a value, or press ↑ and ↓",
        style: { width: `${Math.max(cut.length, 4) + 3}ch` },
        oninput: (event) => typed(i, event), onkeydown: (event) => (event.key === "Enter" ? draft.apply() : nudge(i, event)),
      }),
      button("×", () => remove(i), { "aria-label": `Remove cut-off ${i + 1}` }))),
    button("+ Branch", add, { disabled: chart.stops.length <= draft.rule.cuts.length, title: "Or double-click the chart" }));
  }

  function drawChart() {
    if (!box.clientWidth) return;
    const slots = chart.rows.map((_, i) => (i < n ? i : n + Math.max(n / 24, 0.3))).slice(0, missing ? n + 1 : n);
    const wide = (i) => (i < n ? 1 : Math.max(n / 12, 1)), middles = slots.map((at, i) => at + wide(i) / 2);
    const trusted = (rates, rows) => rates?.map((rate, i) => (rows[i] >= Math.min(10, Math.max(...rows) / 4) ? rate : null));
    const [rates, held] = [trusted(chart.rate, chart.rows), trusted(chart.heldRate, chart.heldRows)];
    plot = frame(box, [0, slots.at(-1) + wide(slots.length - 1)], [...rates, ...(held ?? [])], tickOf(app), HEIGHT);
    const most = Math.max(...chart.rows), best = Math.max(...chart.worth.map(([, worth]) => worth), 0) || 1;
    const range = (i) => i === n ? "missing" : chart.names?.[i] ??
      [i > 0 && `from ${chart.edges[i - 1]}`, i < n - 1 && `below ${chart.edges[i]}`].filter(Boolean).join(", ");
    const bars = slots.map((at, i) => {
      const tall = (chart.rows[i] / most) * (HEIGHT - 40), x = plot.x(at) + 0.5, width = plot.x(at + wide(i)) - x - 0.5;
      return s("g", null, s("title", null, `${range(i)}\n${count(chart.rows[i])} rows: ${app.rate(chart.rate[i])}` +
        (held ? `\n${count(chart.heldRows[i])} validation rows: ${app.rate(chart.heldRate[i])}` : "")),
      s("rect", { class: "target", x, width, height: HEIGHT }), s("rect", { class: "rows", x, width, y: HEIGHT - 18 - tall, height: tall }));
    });
    const texts = (chart.names ?? chart.edges).map((text) => text.replace(/ 00:00:00( UTC)?$/, "").slice(0, 19));
    const room = 6.4 * Math.max(...texts.map((text) => text.length), 1) + 8, stride = Math.ceil(room / (plot.x(1) - plot.x(0)));
    const ticks = texts.map((text, i) => {
      const at = i + (chart.names ? 0.5 : 1), fits = plot.x(at) + room / 2 < plot.width + (missing ? -50 : 8);
      return i % stride === 0 && fits && plot.label(at, text);
    });
    const dots = (values, kind) => values && [plot.line(middles.slice(0, n), values, kind),
      middles.map((at, i) => values[i] != null && s("circle", { class: kind, cx: plot.x(at), cy: plot.y(values[i]), r: 2.2 }))];
    const curve = chart.worth.map(([at, worth]) => `${plot.x(at)},${HEIGHT + WORTH - (worth / best) * (WORTH - 4)}`);
    const floor = (i) => `${plot.x(chart.worth.at(i)[0])},${HEIGHT + WORTH}`;
    svg = s("svg", {
      height: HEIGHT + WORTH, role: "img", "aria-label": "Rows, rate and worth by value",
      onpointerdown(event) {
        const grabbed = event.target.closest(".cut")?.dataset.cut;
        if (grabbed === undefined) return;
        dragged = Number(grabbed);
        svg.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => dragged !== null && move(dragged, nearest(event)),
      onlostpointercapture: () => (dragged = null),
      ondblclick: (event) => move(draft.rule.cuts.length, nearest(event)),
    }, bands, plot.grid, bars, dots(held, "validation"), dots(rates, "train"), ticks,
    missing > 0 && plot.label(slots[n] + wide(n), "missing", "end"),
    s("text", { x: 37, y: HEIGHT + WORTH - 10, "text-anchor": "end" }, "worth"),
    curve.length > 0 && s("polygon", { class: "worth", points: [floor(0), ...curve, floor(-1)].join(" ") },
      s("title", null, `Worth of one cut-off, up to ${number(best)}`)), marks);
    put(box, svg);
    drawCuts();
  }

  new ResizeObserver(drawChart).observe(box);
  const keys = h("div", { class: "keys" }, h("span", null, h("i", { class: "key rows" }), "Rows"),
    h("span", null, h("i", { class: "key train" }), "Training"), chart.heldRows && h("span", null, h("i", { class: "key validation" }), "Validation"),
    h("span", { class: "grow" }), "Drag the cut-off");
  return {
    element: h("div", null, keys, box, boxes),
    previewed(preview) {
      if (dragged === null) places = preview.places;
      if (plot) drawMarks();
    },
  };
}
