// The strip under the tree: scores, error by subtree size, lift and the leaf map.
import { count, counted, h, number, paint, percent, put, s } from "./dom.js";

const LEFT = 42, RIGHT = 8, TOP = 6, BOTTOM = 18;

/** Scales for a plot that fills `box`, and its grid. */
export function frame(box, [x0, x1], values, format, height = box.clientHeight) {
  const known = values.filter((value) => value != null), width = box.clientWidth;
  let [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [low - Math.abs(low) / 10, high + (Math.abs(high) / 10 || 1)];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4.2));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= (high - low) / 4.2);
  [low, high] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const x = (value) => LEFT + ((value - x0) / (x1 - x0 || 1)) * (width - LEFT - RIGHT);
  const y = (value) => height - BOTTOM - ((value / step - low) / (high - low)) * (height - TOP - BOTTOM);
  const stride = height < 20 * (high - low) + 10 ? 2 : 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => (low + i) * step).filter((_, i) => i % stride === 0);
  const grid = ticks.map((tick) => [
    s("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(tick), y2: y(tick) }),
    s("text", { x: LEFT - 5, y: y(tick) + 3, "text-anchor": "end" }, format(tick)),
  ]);
  const label = (at, text, anchor = "middle") => s("text", { x: x(at), y: height - 4, "text-anchor": anchor }, text);
  const line = (xs, ys, kind) =>
    ys && s("polyline", { class: kind, points: xs.flatMap((at, i) => (ys[i] == null ? [] : `${x(at)},${y(ys[i])}`)).join(" ") });
  return { x, y, grid, label, line, width, height };
}

export const tickOf = (app) => (app.view.classes ? (share) => `${number(100 * share)}%` : (value) => number(value, 3));

export function gauges(app) {
  const panel = (name) => {
    const title = h("h2"), box = h("div", { class: "plot" });
    return { title, box, element: h("div", { class: `gauge ${name}` }, title, box) };
  };
  const [scores, sizes, lift, leaves] = ["scores", "sizes", "lift", "leaves"].map(panel);
  const element = h("section", { class: "gauges" }, [scores, sizes, lift, leaves].map((own) => own.element));
  const note = (text) => h("small", null, text);

  function drawScores(view) {
    const sides = ["train", "validation"].filter((side) => view.scores[0][side]);
    const cell = (score, [now, start]) => {
      const change = now - start, same = now == null || start == null || Math.abs(change) <= 1e-9 * Math.abs(start);
      const size = Math.abs(now) >= 10 ? number(now) : Math.abs(now) < 0.01 && score.better < 0 ? number(now, 2) : now?.toFixed(3).replace("-0.000", "0.000");
      return [h("td", null, now == null ? "–" : size),
        h("td", { class: `change ${change * score.better > 0 ? "better" : "worse"}`, title: `At the start: ${number(start)}` },
          !same && `${change > 0 ? "+" : "−"}${Math.abs(change) < 0.001 ? "0.000" : Math.abs(change) < 1 ? Math.abs(change).toFixed(3) : number(Math.abs(change), 3)}`)];
    };
    put(scores.title, "Scores ", note(`± against the start (${counted(view.startLeaves, "leaf", "leaves")})`));
    put(scores.box, h("table", null,
      h("tr", null, h("td"), sides.map((side) => h("th", { colspan: 2 }, h("i", { class: `key ${side}` }), side === "train" ? "Training" : "Validation"))),
      view.scores.map((score) => h("tr", null, h("th", { scope: "row" }, score.name), sides.map((side) => cell(score, score[side]))))),
      sides.length < 2 && h("small", null, "No validation rows. Open with validation 0.3 to hold some out."));
  }

  function drawSizes(view) {
    const { n_leaves: ns, train, validation } = view.subtrees, judged = validation ?? train, last = ns.length - 1;
    const warp = ns[last] > 40 ? Math.log : Number, xs = ns.map(warp);
    const plot = frame(sizes.box, [xs[0], xs[last]], [...train, ...judged], (value) => number(value, 3));
    const best = judged.indexOf(Math.min(...judged));
    const cursor = s("line", { class: "cursor", y1: TOP, y2: plot.height - BOTTOM, visibility: "hidden" });
    let at = last;
    const rest = () => {
      cursor.setAttribute("visibility", "hidden");
      put(sizes.title, "Error by size ", note(validation && best < last ? `best at ${ns[best]}` : last ? "click to prune" : ""));
    };
    const point = (i) => {
      at = Math.min(Math.max(i, 0), last);
      for (const [name, value] of Object.entries({ x1: plot.x(xs[at]), x2: plot.x(xs[at]), visibility: "visible" })) cursor.setAttribute(name, value);
      svg.setAttribute("aria-valuenow", ns[at]);
      put(sizes.title, `${at < last ? "Prune to" : "Now"} ${counted(ns[at], "leaf", "leaves")} `, note(number(judged[at])));
    };
    const hover = (event) => {
      const gaps = xs.map((own) => Math.abs(plot.x(own) - event.clientX + svg.getBoundingClientRect().x));
      point(gaps.indexOf(Math.min(...gaps)));
    };
    const prune = () => at < last && app.step("prune_to", { n_leaves: ns[at] });
    const svg = s("svg", {
      role: "slider", tabindex: 0, key: "sizes", "aria-label": "Leaves to prune to",
      "aria-valuemin": ns[0], "aria-valuemax": ns[last], "aria-valuenow": ns[last],
      onpointermove: hover, onpointerleave: rest, onblur: rest, onclick: (event) => (hover(event), prune()),
      onkeydown: (event) => ({ ArrowLeft: () => point(at - 1), ArrowRight: () => point(at + 1), Enter: prune })[event.key]?.(),
    }, s("title", null, `${view.measure} of the best subtree of each size. Click to prune to one.`), plot.grid, plot.line(xs, train, "train"), plot.line(xs, validation, "validation"), cursor,
    ns.length <= 30 && xs.map((own, i) => s("circle", { class: validation ? "validation" : "train", cx: plot.x(own), cy: plot.y(judged[i]), r: 2 })),
    validation && s("circle", { class: "best", cx: plot.x(xs[best]), cy: plot.y(judged[best]), r: 5 }),
    last > 0 && plot.label(xs[0], ns[0]), plot.label(xs[last], counted(ns[last], "leaf", "leaves"), last ? "end" : "start"));
    rest();
    put(sizes.box, svg);
  }

  function drawLift(view) {
    const { depths, train, validation } = view.lift;
    const plot = frame(lift.box, [0, 1], [1, ...train, ...(validation ?? [])], (value) => `${number(value, 3)}×`);
    put(lift.title, "Cumulative lift");
    put(lift.box, s("svg", { role: "img", "aria-label": "Cumulative lift by share of rows" },
      plot.grid, plot.line(depths, train, "train"), plot.line(depths, validation, "validation"),
      plot.label(0.1, "10%"), plot.label(1, "all rows", "end")));
  }

  function drawLeaves(view) {
    const map = view.leafMap, plot = frame(leaves.box, [0, 1], [0, ...map.rate], tickOf(app));
    let end = 0;
    const bars = map.id.map((id, i) => {
      const [left, right] = [plot.x(end), plot.x((end += map.share[i]))], held = map.heldRate?.[i];
      const [top, base] = [plot.y(map.rate[i]), plot.y(0)], width = Math.max(right - left - 1, 1);
      const rates = app.rate(map.rate[i]) + (map.heldRate ? `; validation ${app.rate(held)}` : "");
      const level = Math.min(Math.max(plot.y(held), 0), plot.height - BOTTOM);
      return s("g", { class: id === view.id ? "leaf chosen" : "leaf", onclick: () => app.select(id) },
        s("title", null, `#${map.number[i]} ${map.name[i]}\n${count(map.rows[i])} rows: ${rates}`),
        s("rect", { class: "target", x: left, width, y: 0, height: plot.height - BOTTOM }),
        s("rect", { x: left, width, y: Math.min(top, base), height: Math.max(Math.abs(base - top), 1), style: { fill: paint(map.risk[i], 100, 45) } }),
        held != null && width > 3 && s("line", { x1: left, x2: left + width, y1: level, y2: level }));
    });
    put(leaves.title, "Leaf map ", note("width is rows"));
    put(leaves.box, s("svg", { role: "img", "aria-label": "Leaves by rate and size" }, plot.grid, bars,
      plot.label(0, "highest", "start"), plot.label(1, "lowest", "end")));
  }

  const draw = () => app.view && [drawScores, drawSizes, drawLift, drawLeaves].forEach((own) => own(app.view));
  new ResizeObserver(draw).observe(element);
  return { element, draw };
}
