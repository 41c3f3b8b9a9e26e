// Holds the latest view of the tree, and turns what a person does into requests.
import { treeCanvas } from "./canvas.js";
import { dialogs, download } from "./dialogs.js";
import { button, counted, h, icon, latest, number, percent, put, select } from "./dom.js";
import { gauges } from "./gauges.js";
import { inspector } from "./inspector.js";

const PATIENCE = 400; // Milliseconds before work shows its progress.

/** `send` takes a request and resolves to its answer. `storage` keeps one's place over a reload. */
export function mount(host, css, send, storage, setTitle) {
  const root = host.attachShadow({ mode: "open" }), sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  root.adoptedStyleSheets = [sheet];
  host.style.colorScheme = storage?.getItem("scheme") || host.style.colorScheme || "light dark";

  const place = JSON.parse(storage?.getItem("place") ?? "{}");
  const shell = h("div", { class: "app" }), title = h("div", { class: "title" }), steps = h("div", { class: "row" });
  const files = h("div", { class: "row" }), banner = h("div", { class: "banner", role: "alert" });
  const toast = h("div", { class: "toast", role: "status" }), working = h("div", { class: "working" });
  const tally = h("small"), search = h("input", { type: "search", placeholder: "Search nodes", "aria-label": "Search nodes" });
  let queue = Promise.resolve(), queued = 0, pending = 0, timer, toastTimer, told, found = [];

  const app = {
    view: null,
    rate: (value) => (app.view.classes ? percent(value) : number(value)),

    async send(request) {
      if (!pending++) timer = setTimeout(showWork, PATIENCE);
      const answer = await send({ ...place, revision: app.view?.revision, ...request });
      if (!--pending) clearTimeout(timer), put(working);
      return answer;
    },

    /** The answer or, once its error has been shown, nothing. */
    async ask(request, isOutdated) {
      const answer = await app.send(request);
      if (!answer.error) return answer;
      if (!isOutdated?.() && !answer.stale) say(answer.error, !answer.cancelled);
    },

    look: (changes, options) => inTurn(() => show({ op: "view", ...changes }, options)),
    select: (id, options) => app.look({ id, above: [] }, options),
    step: (step, options, more) => inTurn(() => show({ op: "step", step, options, ...more })),

    fold(card) {
      const others = app.view.folded.filter((id) => id !== card.id);
      if (card.leaves) app.look({ id: card.id, folded: others.length < app.view.folded.length ? others : [...others, card.id] });
    },

    actions(card) {
      const step = (name) => () => app.step(name, {}, { id: card.id }), lock = card.locked ? "Unlock" : "Lock";
      return [
        { text: "Make the best split", short: "Best split", key: "s", run: step("split"), disabled: card.protected },
        { text: "Choose a split…", key: "Enter", run: () => app.inspector.focus() },
        { text: "Grow below…", short: "Grow…", key: "g", run: () => overlay.grow(card) },
        { text: "Prune below", short: "Prune", key: "p", run: step("collapse"), disabled: !card.leaves || card.protected },
        { text: `${lock} the split`, short: lock, key: "l", run: step(lock.toLowerCase()), disabled: !card.leaves },
        { text: "Fold or unfold", key: " ", run: () => app.fold(card), disabled: !card.leaves },
      ];
    },

    /** Takes the host's word on the tree's revision, which another tab or cell may have changed. */
    notice({ revision, lost, error }) {
      put(banner, lost ? error : app.view?.problem);
      if (!lost && !queued && app.view && revision !== app.view.revision) app.look();
    },
  };

  /** Views and steps go one at a time, each from the view that the last one left. */
  function inTurn(work) {
    shell.ariaBusy = ++queued > 0;
    queue = queue.then(work).catch(reportError).finally(() => (shell.ariaBusy = --queued > 0));
    return queue;
  }

  async function show(request, options) {
    let view = await app.send(request);
    if (view.error) {
      say(view.error, !view.cancelled);
      if (view.lost || request.op === "view" || (view = await app.send({ op: "view" })).error) return;
    }
    const changed = view.revision !== app.view?.revision;
    app.view = view;
    const parents = new Map(view.cards.map((card) => [card.id, card.parent])), above = [];
    for (let id = parents.get(view.id); id != null; id = parents.get(id)) above.push(id);
    Object.assign(place, { id: view.id, above, folded: view.folded, shown: view.cards.length, positive: view.positive });
    storage?.setItem("place", JSON.stringify(place));
    drawHeader(view);
    app.canvas.draw(options);
    strip.draw();
    app.inspector.draw();
    put(banner, view.problem);
    if (view.notice && view.notice !== told) say((told = view.notice));
    if (changed && search.value) find();
  }

  function say(text, isError) {
    put(toast, h("div", { class: isError ? "error" : "", onclick: () => put(toast) }, text));
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => put(toast), isError ? 9000 : 4000);
  }

  async function showWork() {
    const stage = h("span", null, "Working"), bar = h("progress");
    put(working, h("div", null, stage, bar, button("Cancel", () => (put(stage, "Cancelling"), send({ op: "cancel" })))));
    while (stage.isConnected) {
      const { work } = await send({ op: "status" });
      if (work?.stage && stage.textContent !== "Cancelling") put(stage, work.stage);
      if (work?.steps) bar.value = work.done / work.steps;
      else bar.removeAttribute("value");
      await new Promise((resolve) => setTimeout(resolve, 250));
    }
  }

  const goTo = (offset) => inTurn(() => {
    const step = app.view.taken + offset;
    if (step >= 0 && step <= app.view.history.length) return show({ op: "step", step: "go_to", options: { step } });
  });

  const save = (overwrite) => inTurn(async () => {
    const answer = await app.send({ op: "save", overwrite });
    if (answer.error) say(answer.error, true);
    else if (answer.hex) download(answer.name, Uint8Array.from(answer.hex.match(/../g), (pair) => parseInt(pair, 16)));
    else if (answer.saved) say(`Saved to ${app.view.file}.`);
    else overlay.ask(`Replace ${app.view.file}?`, h("p", null, "That file was not written by this editor, or has changed since."), ["Replace", () => save(true)]);
    await show({ op: "view" }, { still: true });
  });

  function history(event) {
    overlay.menu(event, ["The starting tree", ...app.view.history].map((text, step) => ({
      text: step ? `${step}. ${text}` : text, run: () => app.step("go_to", { step }),
      class: step === app.view.taken ? "current" : step > app.view.taken ? "faint" : null,
    })));
  }

  function switchScheme() {
    const dark = getComputedStyle(shell).color.match(/\d+/)[0] > 128;
    host.style.colorScheme = dark ? "light" : "dark";
    storage?.setItem("scheme", host.style.colorScheme);
  }

  function drawHeader(view) {
    const classes = view.classes?.map((name, k) => [k, name]);
    setTitle?.(`${view.target} · dtree editor`);
    put(title, h("h1", { title: view.target }, view.target),
      classes && select("Class to show rates of", classes, view.positive, (positive) => app.look({ positive }, { still: true })),
      h("small", null, counted(view.nLeaves, "leaf", "leaves")));
    const arrow = (name, offset, step) => h("button", {
      key: name, "aria-label": name, title: `${name} ${step ?? ""}`, disabled: !step, onclick: () => goTo(offset),
    }, icon(name.toLowerCase()));
    put(steps, h("span", { class: "pair" }, arrow("Undo", -1, view.history[view.taken - 1]), arrow("Redo", 1, view.history[view.taken]), button("History", history)),
      button("Best next split", () => app.step("split_best"), { title: "Split the leaf that gains most (N)" }),
      button("Prune weakest", () => app.step("prune_weakest"), { disabled: view.nLeaves < 2, title: "Remove the split that gains least (W)" }));
    put(files, button("Export", overlay.exporting),
      button(view.saved ? "Saved" : "Save", () => save(false), { key: "save", class: view.saved ? "" : "primary", title: view.file ? `Write ${view.file}` : "Download the model" }),
      button("◐", switchScheme, { class: "plain", "aria-label": "Light or dark", title: "Light or dark" }),
      button("?", overlay.help, { class: "plain", "aria-label": "Keys", title: "Keys" }));
  }

  const find = latest(async () => {
    found = (await app.ask({ op: "search", text: search.value }))?.found ?? [];
    put(tally, search.value && (found.length ? `${found.length} ↵` : "none"));
    app.canvas.mark(found);
  });
  search.oninput = () => find();
  search.onkeydown = (event) => {
    if (event.key !== "Enter" || !found.length) return;
    const next = (Math.max(found.indexOf(app.view.id), event.shiftKey ? 0 : -1) + (event.shiftKey ? found.length - 1 : 1)) % found.length;
    put(tally, `${next + 1}/${found.length}`);
    app.select(found[next]);
  };

  shell.onkeydown = (event) => {
    if (!app.view || event.target.closest("dialog")) return;
    const typing = event.target.matches("input, select"), key = event.key.toLowerCase();
    const keys = event.ctrlKey || event.metaKey
      ? { s: () => (event.target.blur(), save(false), event.target.focus()), ...(!typing && { z: () => goTo(event.shiftKey ? 1 : -1), y: () => goTo(1) }) }
      : { escape: app.canvas.focus, ...(!typing && { "/": () => search.focus(), "?": overlay.help, n: () => app.step("split_best"), w: () => app.step("prune_weakest") }) };
    if (keys[key] && !event.altKey) event.preventDefault(), keys[key]();
  };

  const overlay = dialogs(app, shell), strip = gauges(app);
  Object.assign(app, { menu: overlay.menu, canvas: treeCanvas(app), inspector: inspector(app) });
  shell.tabIndex = -1;
  root.append(put(shell, h("header", null, title, steps, h("label", { class: "search" }, search, tally), files),
    banner, app.canvas.element, app.inspector.element, strip.element, h("div", { class: "notices" }, working, toast)));
  app.look().then(() => storage && app.view && app.canvas.focus());
  return app;
}
