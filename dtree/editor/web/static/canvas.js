// The tree: cards and lines on a surface that pans and zooms.
import { button, condition, count, counted, h, icon, paint, percent, put, s } from "./dom.js";

const WIDTH = 172, HEIGHT = 104, ROW = 142, MARGIN = 18;
const FAR = 0.35; // Below this zoom, a card is only its colour.
const LEGIBLE = 0.62; // The least zoom that the view takes by itself.

export function treeCanvas(app) {
  const lines = s("svg", { class: "lines" });
  const cards = h("div", { role: "tree", "aria-label": "Decision tree", onkeydown });
  const surface = h("div", { class: "surface" }, lines, cards);
  const hint = h("p", { class: "hint" }, "Choose a feature on the right and apply its split, or let Grow build the first levels.");
  const legend = h("div", { class: "legend" });
  const tools = h("div", { class: "zoom" },
    button("−", () => zoom(1 / 1.3), { "aria-label": "Zoom out" }),
    button("+", () => zoom(1.3), { "aria-label": "Zoom in" }),
    button("Fit", () => fit(0.005), { title: "Show the whole tree (0)" }),
    button("Unfold all", async () => (await app.look({ folded: [] }), fit(0.005))),
    button("Fold", () => ((following = true), app.look({ folded: null })), { title: "Show only the main splits" }));
  const element = h("section", { class: "canvas", onpointerdown, onwheel }, surface, hint, legend, tools);
  let x = 0, y = 0, scale = 1, deepest = 0, following = true, shown = new Map(), matches = new Set();

  /** Trees are wide, so from afar the levels keep their distance. */
  const tall = () => Math.max(scale, Math.min(FAR, (element.clientHeight - 60) / (ROW * (deepest + 1))));

  function place() {
    surface.style.transform = `translate(${x}px, ${y}px) scale(${scale}, ${tall()})`;
    surface.style.setProperty("--scale", tall());
    surface.classList.toggle("far", scale < FAR);
  }

  function zoom(factor, atX = element.clientWidth / 2, atY = element.clientHeight / 2) {
    factor = Math.min(Math.max(scale * factor, 0.005), 2) / scale;
    const down = (atY - y) / tall();
    scale *= factor;
    [x, y, following] = [atX - (atX - x) * factor, atY - down * tall(), false];
    place();
  }

  function fit(least) {
    const width = Math.max(...app.view.cards.map((card) => card.x)) + WIDTH / 2 + MARGIN;
    const height = deepest * ROW + HEIGHT + MARGIN;
    const room = element.clientHeight - 60;
    scale = Math.max(Math.min(element.clientWidth / width, room / height, 1), least);
    [x, y, following] = [(element.clientWidth - width * scale) / 2, 16, least === LEGIBLE || scale >= LEGIBLE];
    place();
  }

  /** Pans as little as brings a card, and if possible its children, into view. */
  function reveal(card) {
    const into = (start, size, room) => (start < 12 ? 12 - start : Math.min(room - 12 - start - size, 0));
    const children = app.view.cards.filter((own) => own.parent === card.id);
    for (const own of [...children, card]) {
      x += into(x + (own.x - WIDTH / 2) * scale, WIDTH * scale, element.clientWidth);
      y += into(y + own.depth * ROW * tall(), HEIGHT * tall(), element.clientHeight - 40);
    }
    place();
  }

  function onwheel(event) {
    event.preventDefault();
    const box = element.getBoundingClientRect();
    if (event.ctrlKey || !(event.deltaX || event.shiftKey)) {
      const speed = (event.ctrlKey ? 0.01 : 0.0015) * (event.deltaMode ? 30 : 1);
      return zoom(Math.exp(-Math.max(Math.min(event.deltaY * speed, 0.3), -0.3)), event.clientX - box.x, event.clientY - box.y);
    }
    [x, y, following] = [x - event.deltaX, y - event.deltaY, false];
    place();
  }

  function onpointerdown(down) {
    if (down.button || down.target.closest("button")) return;
    const [startX, startY] = [x - down.clientX, y - down.clientY];
    element.onpointermove = (event) => {
      if (!event.buttons) return (element.onpointermove = null);
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4) element.setPointerCapture(down.pointerId);
      if (!element.hasPointerCapture(down.pointerId)) return;
      [x, y, following] = [startX + event.clientX, startY + event.clientY, false];
      place();
    };
  }

  function onkeydown(event) {
    const card = shown.get(app.view.id), all = app.view.cards;
    const row = all.filter((own) => own.depth === card.depth), at = row.indexOf(card);
    const go = (own) => own && app.select(own.id);
    const action = {
      ArrowUp: () => go(shown.get(card.parent)),
      ArrowDown: () => (app.view.folded.includes(card.id) ? app.fold(card) : go(all.find((own) => own.parent === card.id))),
      ArrowLeft: () => go(row[at - 1]),
      ArrowRight: () => go(row[at + 1]),
      Home: () => go(all[0]),
      Enter: () => app.inspector.focus(),
      " ": () => app.fold(card),
      "+": () => zoom(1.3),
      "=": () => zoom(1.3),
      "-": () => zoom(1 / 1.3),
      0: () => fit(0.005),
    }[event.key] ?? app.actions(card).find((own) => own.key === event.key && !own.disabled)?.run;
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function side(name, rate, rows) {
    return h("div", null, h("b", null, app.rate(rate)), h("small", null, `${name} ${count(rows)}`));
  }

  function drawCard(card) {
    const chosen = card.id === app.view.id, folded = app.view.folded.includes(card.id);
    const decides = app.view.classes && !card.leaves ? `→ ${card.prediction}` : "";
    const label = [card.name, card.action].filter(Boolean).join(" · ");
    const element = h("div", {
      class: `card${matches.has(card.id) ? " match" : ""}${folded ? " folded" : ""}`,
      role: "treeitem", "aria-level": card.depth + 1, "aria-selected": chosen,
      "aria-expanded": card.leaves ? !folded : null, "data-node": card.number,
      tabindex: chosen ? 0 : -1, key: `card ${card.id}`,
      style: {
        left: `${card.x - WIDTH / 2}px`, top: `${card.depth * ROW}px`,
        "--fill": paint(card.risk, 42), "--strong": paint(card.risk, 100, 45),
      },
      onclick: () => app.select(card.id, { still: scale >= FAR }),
      ondblclick: () => app.fold(card),
      oncontextmenu: (event) => {
        event.preventDefault();
        event.stopPropagation();
        app.select(card.id, { still: true });
        app.menu(event, app.actions(card));
      },
    },
    h("div", { class: "condition", title: card.condition }, h("span", null, condition(card.condition))),
    h("div", { class: "rates" }, side(card.heldRows == null ? "rows" : "train", card.rate, card.rows),
      card.heldRows != null && side("valid", card.heldRate, card.heldRows)),
    h("div", { class: "foot" }, h("small", null, `#${card.number}`, !label && ` · ${percent(card.share)}`),
      h("span", { class: label ? "label" : "", title: label || decides }, label || decides),
      card.locked && icon("lock", "Locked"), card.flag && icon("flag", card.flag)));
    if (card.leaves) {
      const onclick = (event) => (event.stopPropagation(), app.fold(card));
      const text = folded ? `+ ${counted(card.leaves, "leaf", "leaves")}` : "−";
      element.append(h("button", { class: "fold", tabindex: -1, title: folded ? "Unfold" : "Fold", onclick }, text));
    }
    return element;
  }

  function drawLine(card) {
    const from = shown.get(card.parent), top = from.depth * ROW + HEIGHT, middle = top + (ROW - HEIGHT) / 2;
    const d = `M${from.x} ${top}C${from.x} ${middle + 8} ${card.x} ${middle - 8} ${card.x} ${card.depth * ROW}`;
    return s("path", { d, "stroke-width": 1.2 + 9 * card.share });
  }

  function draw({ still = false } = {}) {
    const view = app.view, before = shown.get(view.id), focused = cards.contains(cards.getRootNode().activeElement);
    const reshaped = view.cards.length !== shown.size || view.cards.some((card) => shown.get(card.id)?.x !== card.x);
    shown = new Map(view.cards.map((card) => [card.id, card]));
    deepest = Math.max(...view.cards.map((card) => card.depth));
    hint.hidden = view.nLeaves > 1;
    put(lines, view.cards.slice(1).map(drawLine));
    put(cards, view.cards.map(drawCard));
    const subject = view.classes ? `Rate of ${view.classes[view.positive]}` : `Mean ${view.target}`;
    put(legend, h("span", null, `${subject}: lower`), h("i"), "higher");
    const card = shown.get(view.id);
    if (following && reshaped) fit(LEGIBLE);
    else if (before) [x, y] = [x + (before.x - card.x) * scale, y + (before.depth - card.depth) * ROW * tall()];
    if (still) place();
    else if (scale < FAR && (!reshaped || !before)) centre(card);
    else reveal(card);
    if (focused) focus();
  }

  function centre(card) {
    scale = Math.max(scale, 0.8);
    [x, y] = [element.clientWidth / 2 - card.x * scale, element.clientHeight / 3 - card.depth * ROW * scale];
    place();
  }

  const focus = () => cards.querySelector("[aria-selected=true]").focus({ preventScroll: true });
  new ResizeObserver(() => app.view && following && (fit(LEGIBLE), reveal(shown.get(app.view.id)))).observe(element);

  return {
    element, draw, focus,
    mark(ids) {
      matches = new Set(ids);
      draw({ still: true });
    },
  };
}
