// Elements and numbers. Children are nodes or text, never markup, so names and levels stay text.
function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replaces an element's children. If one had the focus, its successor with that `key` gets it. */
export function put(element, ...children) {
  const root = element.getRootNode();
  const key = element.contains(root.activeElement) && root.activeElement.getAttribute("key");
  element.replaceChildren(...children.flat(9).filter((child) => child || child === 0));
  if (key) element.querySelector(`[key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return element;
}

export const h = (tag, properties, ...children) => fill(document.createElement(tag), properties, children);
export const s = (tag, properties, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export const button = (text, onclick, more) => h("button", { type: "button", key: text, onclick, ...more }, text);

export function select(label, options, chosen, change) {
  const listed = options.map(([value, text]) => h("option", { selected: value === chosen }, text));
  const onchange = (event) => change(options[event.target.selectedIndex][0]);
  return h("select", { "aria-label": label, key: label, onchange }, listed);
}

const ICONS = {
  undo: "M6 3 2.5 6.5 6 10M3 6.5h6.5a3.5 3.5 0 0 1 0 7H7",
  redo: "m10 3 3.5 3.5L10 10m3-3.5H6.5a3.5 3.5 0 0 0 0 7H9",
  lock: "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
  flag: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
};

export const icon = (name, title) =>
  s("svg", { class: `icon ${name}`, viewBox: "0 0 16 16", role: "img", "aria-label": title ?? name },
    title && s("title", null, title), s("path", { d: ICONS[name] }));

export const count = (n) => n.toLocaleString("en-US");
export const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

export function number(x, digits = 4) {
  if (x == null) return "–";
  const size = Math.abs(x);
  if (size >= 1e15 || (size && size < 1e-5)) return x.toExponential(digits - 2);
  return x.toLocaleString("en-US", { maximumSignificantDigits: digits, notation: size < 1e6 ? "standard" : "compact" });
}

export function percent(share) {
  if (share == null) return "–";
  if (share >= 0.9995 && share < 1) return ">99.9%";
  return `${share > 0 && share < 0.01 ? number(100 * share, 2) : (100 * share).toFixed(share === 1 ? 0 : 1)}%`;
}

/** A colour for a risk from -1 to 1, at most `strength` percent of the way from the background. */
export const paint = (risk, strength = 100, least = 0) =>
  `color-mix(in srgb, var(${risk > 0 ? "--high" : "--low"}) ${Math.abs(risk) * strength}%, ` +
  `color-mix(in srgb, var(--faint) ${least}%, var(--paper)))`;

/** A condition, with the route of missing values in the background. */
export function condition(text) {
  const [, main, rest] = text.match(/^(.*?)( or missing(?: or other)?)?$/s);
  return [main, rest && h("span", { class: "minor" }, rest)];
}

export const branchColour = (branch) => `var(--branch-${branch % 6})`;

/** Runs one call at a time, and of those that wait, only the last. `work` can ask if it is stale. */
export function latest(work) {
  let next = null;
  let running = false;
  return async (...given) => {
    next = given;
    if (running) return;
    running = true;
    try {
      while (next) {
        const taken = next;
        next = null;
        await work(() => next !== null, ...taken);
      }
    } finally {
      running = false;
    }
  };
}
