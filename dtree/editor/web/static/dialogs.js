// What opens over the page: menus, and the dialogs for growing, exporting and help.
import { button, h, put, select } from "./dom.js";

const KEYS = [
  ["Arrows", "Move among the nodes, or the features"], ["Enter", "Go to the features; there, apply the split"],
  ["Esc", "Back to the tree"], ["S", "Make the node's best split"], ["G", "Grow below the node"],
  ["P", "Prune below the node"], ["L", "Lock or unlock its split"], ["Space", "Fold or unfold it"],
  ["N, W", "Take the best next split; prune the weakest"], ["+, −, 0", "Zoom in, out, and to fit"], ["/", "Search"],
  ["Ctrl+Z, Ctrl+Y", "Undo and redo"], ["Ctrl+S", "Save"],
];

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function dialogs(app, parent) {
  const limits = { max_depth: 2, min_samples_leaf: "" };

  function open(dialog) {
    parent.append(dialog);
    dialog.addEventListener("close", () => {
      dialog.remove();
      if (!parent.getRootNode().activeElement) app.canvas.focus();
    });
    dialog.showModal();
    return dialog;
  }

  /** `accept` is the main button's text and what it does. */
  function ask(title, content, accept) {
    const close = button(accept ? "Cancel" : "Close", () => dialog.close());
    const dialog = open(h("dialog", { "aria-label": title }, h("form", { method: "dialog", onsubmit: () => void accept?.[1]() },
      h("h2", null, title), content, h("div", { class: "row end" }, close, accept && h("button", { class: "primary" }, accept[0])))));
  }

  function menu(event, items) {
    const onkeydown = (pressed) => {
      const usable = [...dialog.querySelectorAll("button:enabled")], step = { ArrowDown: 1, ArrowUp: -1 }[pressed.key];
      if (step) usable.at((usable.indexOf(pressed.target) + step) % usable.length).focus();
    };
    const entries = items.map((item) => h("button", {
      role: "menuitem", class: item.class, disabled: item.disabled, autofocus: item.class === "current", onclick: () => (dialog.close(), item.run()),
    }, h("span", { class: "text" }, item.text), item.key && h("kbd", null, item.key.trim() || "Space")));
    const below = event.currentTarget.getBoundingClientRect(), atPointer = event.type === "contextmenu" && event.clientX;
    const dialog = open(h("dialog", {
      class: "menu", role: "menu", onkeydown, onclick: () => dialog.close(),
      oncontextmenu: (again) => (again.preventDefault(), dialog.close()),
    }, entries));
    const [x, y] = atPointer ? [event.clientX, event.clientY] : [below.left, below.bottom + 4];
    dialog.style.left = `${Math.min(x, innerWidth - dialog.offsetWidth - 8)}px`;
    dialog.style.top = `${Math.min(y, innerHeight - dialog.offsetHeight - 8)}px`;
  }

  function grow(card) {
    const field = (text, name, more) => h("label", { class: "row" }, h("span", { class: "grow" }, text),
      h("input", { type: "number", min: 1, value: limits[name], onfocus: (event) => event.target.select(),
        oninput: (event) => (limits[name] = event.target.value), ...more }));
    const given = () => Object.fromEntries(Object.entries(limits).filter(([, text]) => text !== "").map(([name, text]) => [name, Number(text)]));
    ask(`Grow below node ${card.number}`, [
      field("Levels to add", "max_depth", { required: true }),
      app.view.leafLimit && field("Fewest rows in a leaf", "min_samples_leaf", { placeholder: "the model's" }),
      card.leaves > 0 && h("p", { class: "faint" }, "This replaces the splits below, except locked ones."),
    ], ["Grow", () => app.step("grow", given(), { id: card.id })]);
  }

  function exporting() {
    const text = h("textarea", { readonly: true, "aria-label": "Exported text", wrap: "off" }), tools = h("span", { class: "row" });
    let wanted;
    async function show(format) {
      wanted = format;
      put(tools);
      const answer = await app.send({ op: "export", format });
      if (wanted !== format) return;
      text.value = answer.error ?? answer.text;
      put(tools, !answer.error && [button("Copy", () => (text.select(), navigator.clipboard?.writeText(answer.text))),
        button(`Download ${answer.name}`, () => download(answer.name, answer.text), { class: "primary" })]);
    }
    const formats = app.view.exports;
    ask("Export", [h("div", { class: "row" }, select("Format", formats.map((own) => [own, own]), formats[0], show), h("span", { class: "grow" }), tools), text]);
    show(formats[0]);
  }

  const help = () => ask("Keys", h("table", { class: "help" }, KEYS.map(([key, text]) => h("tr", null, h("td", null, h("kbd", null, key)), h("td", null, text)))));
  return { ask, menu, grow, exporting, help };
}
