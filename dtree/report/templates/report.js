"use strict";
const byId = (id) => document.getElementById(id);
const nodes = [...document.querySelectorAll(".node")];
const parentOf = (node) => byId(`node-${node.dataset.parent}`);
const folds = new Map(nodes.map((node) => [node, node.querySelector(".fold")]));
const isOpen = (node) => folds.get(node)?.getAttribute("aria-expanded") === "true";
const setOpen = (node, open) => folds.get(node)?.setAttribute("aria-expanded", open);

// Nodes are in preorder, so a parent is settled before its children.
function refresh() {
  for (const node of nodes) {
    const parent = parentOf(node);
    node.hidden = parent !== null && (parent.hidden || !isOpen(parent));
  }
}

function openPathTo(node) {
  for (let above = parentOf(node); above; above = parentOf(above)) setOpen(above, true);
}

function openAll(open) {
  for (const node of nodes) setOpen(node, open || node === nodes[0]);
}

function reveal(hash) {
  const node = byId(hash.slice(1));
  if (!folds.has(node)) return;
  openPathTo(node);
  refresh();
  node.querySelector("details").open = true;
  node.scrollIntoView({ block: "center" });
}

function find(text) {
  if (text) openAll(false);
  for (const node of nodes) {
    const condition = node.querySelector(".condition").textContent.toLowerCase();
    if (node.classList.toggle("found", text !== "" && condition.includes(text))) openPathTo(node);
  }
  byId("nothing").hidden = !text || document.querySelector(".found") !== null;
  refresh();
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest('a[href^="#node-"]');
  if (link) reveal(link.getAttribute("href"));
  if (target.matches(".fold")) setOpen(target.parentElement, !isOpen(target.parentElement));
  if (target.matches("#expand, #collapse")) openAll(target.id === "expand");
  if (target.matches("button")) refresh();
});
byId("find").addEventListener("input", ({ target }) => find(target.value.trim().toLowerCase()));
window.addEventListener("hashchange", () => reveal(location.hash));

document.body.classList.add("live");
byId("controls").hidden = false;
refresh();
reveal(location.hash);
