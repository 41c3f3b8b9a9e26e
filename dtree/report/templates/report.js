"use strict";
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const nodes = all(".node");
const parentOf = (node) => byId(`node-${node.dataset.parent}`);
const folds = new Map(nodes.map((node) => [node, node.querySelector(".fold")]));
const isOpen = (node) => folds.get(node)?.getAttribute("aria-expanded") === "true";
const setOpen = (node, open) => folds.get(node)?.setAttribute("aria-expanded", open);
const rowOf = (node) => node.querySelector("summary");
let tabStop = nodes[0]; // The whole outline is one stop for the Tab key.
let foldsBeforeSearch = null;

// Nodes are in preorder, so a parent is settled before its children.
function refresh() {
  for (const node of nodes) {
    const parent = parentOf(node);
    node.hidden = parent !== null && (parent.hidden || !isOpen(parent));
  }
  while (tabStop.hidden) stopAt(parentOf(tabStop));
}

function stopAt(node) {
  rowOf(tabStop).tabIndex = -1;
  tabStop = node;
  rowOf(node).tabIndex = 0;
}

function openPathTo(node) {
  for (let above = parentOf(node); above; above = parentOf(above)) setOpen(above, true);
}

function openAll(open) {
  for (const node of nodes) setOpen(node, open || node === nodes[0]);
}

// On Back, the browser would scroll to where a link was clicked, rather than to the node.
function mark(node) {
  document.querySelector(".current")?.classList.remove("current");
  node?.classList.add("current");
  history.scrollRestoration = node ? "manual" : "auto";
}

function reveal(hash) {
  const node = byId(hash.slice(1));
  if (!folds.has(node)) return mark(null);
  mark(node);
  openPathTo(node);
  refresh();
  node.querySelector("details").open = true;
  rowOf(node).focus({ preventScroll: true });
  rowOf(node).scrollIntoView({ block: "center" });
}

// Without case or accents, and with one space between words.
function plain(text) {
  const letters = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return letters.replace(/[\s_]+/g, " ").trim();
}

// So "age" is not found in "mortgage". Scripts without case may have no spaces between words.
function startsWord(term, query) {
  return [term, term.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")].map(plain).some((text) => {
    for (let at = text.indexOf(query); at >= 0; at = text.indexOf(query, at + 1)) {
      if (!/[\p{Ll}\d]$|\d\.$/u.test(text.slice(0, at))) return true;
    }
    return false;
  });
}

// The first of these tests that any node passes gives the matches.
function matches(query) {
  const terms = (node) => JSON.parse(node.dataset.terms);
  const condition = (node) => [...node.querySelectorAll(".test")].pop().textContent;
  const tight = (text) => text.replace(/ ?([<>=]+) ?/g, "$1");
  const tests = [
    (node) => terms(node).some((term) => plain(term) === query),
    (node) => terms(node).some((term) => startsWord(term, query)),
    (node) => node.id === query.replace(/^(?:#|node |\[)(\d+)\]?$/, "node-$1"),
    (node) => /[<>={]| in\b/.test(query) && startsWord(tight(condition(node)), tight(query)),
  ];
  const [exact, ...others] = tests.map((test) => nodes.filter(test));
  // A letter or two is a level such as a grade; a longer word also finds the names that hold it.
  return [query.length < 3 ? exact : [], ...others].find((found) => found.length) ?? [];
}

function find(query) {
  const found = new Set(query ? matches(query) : []);
  foldsBeforeSearch ??= nodes.map(isOpen);
  nodes.forEach((node, i) => setOpen(node, found.size ? i === 0 : foldsBeforeSearch[i]));
  if (!query) foldsBeforeSearch = null;
  for (const node of nodes) node.classList.toggle("found", found.has(node));
  found.forEach(openPathTo);
  byId("matches").textContent = query && `${found.size || "No"} match${found.size === 1 ? "" : "es"}`;
  refresh();
}

function showNextMatch(step) {
  const found = all(".found");
  if (!found.length) return;
  const at = found.findIndex((node) => node.matches(".current"));
  location.hash = found.at((Math.max(at, step < 0 ? 0 : -1) + step) % found.length).id;
}

function move(node, key) {
  const shown = nodes.filter((other) => !other.hidden);
  const at = shown.indexOf(node);
  if (folds.get(node) && key === (isOpen(node) ? "ArrowLeft" : "ArrowRight")) {
    setOpen(node, !isOpen(node));
    refresh();
    return node;
  }
  return {
    ArrowDown: shown[at + 1] ?? node,
    ArrowUp: shown[at - 1] ?? node,
    ArrowRight: isOpen(node) ? shown[at + 1] : node,
    ArrowLeft: parentOf(node) ?? node,
    Home: shown[0],
    End: shown.at(-1),
  }[key];
}

function onKey(event) {
  const { target, key } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (target.id === "find") {
    if (key === "Enter") showNextMatch(event.shiftKey ? -1 : 1);
    if (key !== "Enter" && key !== "ArrowDown") return;
    if (key === "ArrowDown") rowOf(all(".found:not([hidden])")[0] ?? tabStop).focus();
  } else if (key === "/") {
    byId("find").focus();
    byId("find").select();
  } else if (key === "n" || key === "N") {
    showNextMatch(event.shiftKey ? -1 : 1);
  } else {
    const next = target.matches(".node summary") && move(target.closest(".node"), key);
    if (!next) return;
    rowOf(next).focus();
  }
  event.preventDefault();
}

function onClick({ target }) {
  // A link to the node that is already in the address changes nothing by itself.
  if (target.closest("a")?.getAttribute("href") === location.hash) reveal(location.hash);
  const node = target.closest(".node summary")?.closest(".node");
  if (node && !node.querySelector("details").open && location.hash !== `#${node.id}`) {
    history.pushState(null, "", `${location.href.split("#")[0]}#${node.id}`);
    mark(node);
  }
  if (target.matches(".fold")) setOpen(target.parentElement, !isOpen(target.parentElement));
  if (target.matches("#expand, #collapse")) openAll(target.id === "expand");
  if (target.matches("button")) refresh();
}

// Not every browser lets a style sheet open these.
let openedForPrint = [];
window.addEventListener("beforeprint", () => {
  openedForPrint = all("details:not([open])");
  for (const details of openedForPrint) details.open = true;
});
window.addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});

if (nodes.length) {
  for (const element of all(".node summary, .fold, #leaf-map svg a")) element.tabIndex = -1;
  stopAt(nodes[0]);
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
  document.addEventListener("focusin", ({ target }) => stopAt(target.closest(".node") ?? tabStop));
  byId("find").addEventListener("input", ({ target }) => find(plain(target.value)));
  window.addEventListener("hashchange", () => reveal(location.hash));

  document.body.classList.add("live");
  byId("controls").hidden = false;
  refresh();
  // A picture that is wider than the screen starts with its root in view.
  const frame = document.querySelector("#tree .picture");
  const root = frame.querySelector("a").getBoundingClientRect();
  frame.scrollLeft = root.x + root.width / 2 - innerWidth / 2;
  reveal(location.hash);
}
