// The panel beside the tree: the chosen node, the features that could split it, and a rule to apply.
import { cutsEditor } from "./cuts.js";
import { branchColour, button, condition, count, h, icon, latest, number, paint, percent, put, select } from "./dom.js";
import { groupsEditor } from "./groups.js";

const MOST_LISTED = 200;

export function inspector(app) {
  const head = h("div", { class: "head" }), ranking = h("span"), shaping = h("div", { class: "shaping" });
  const list = h("div", { class: "candidates", role: "listbox", "aria-label": "Features", onkeydown });
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter features", oninput: drawCandidates });
  const branches = h("div", { class: "branches" }), foot = h("div", { class: "row" });
  const body = h("div", { class: "body" }, h("div", { class: "row" }, h("h2", { class: "grow" }, "Split on"), filter, ranking), list, shaping);
  const element = h("aside", { "aria-label": "Node" }, head, body, h("div", { class: "apply" }, branches, foot));
  let card, subject, candidates = [], present, feature, logworth, draft = null;

  function drawHead() {
    const { path, mix, missing } = app.view.details;
    const field = (name, placeholder) => h("input", {
      class: "grow", placeholder, "aria-label": `Leaf ${name}`, key: name, value: card[name],
      onchange: ((id) => (event) => app.step("label_leaf", { [name]: event.target.value }, { id }))(card.id),
    });
    const fields = !card.leaves && h("div", { class: "row" }, field("name", "Name this leaf"), field("action", "Action"));
    const typing = head.getRootNode().activeElement, kept = head.contains(typing) && typing.matches("input") && head.dataset.id === `${card.id}`;
    head.dataset.id = card.id;
    put(head, h("h2", { title: card.condition }, h("span", { class: "faint" }, `#${card.number} `), condition(card.condition)),
      path.length > 0 && h("div", { class: "path" }, "under ", path.map(([id, text]) => button(text, () => app.select(id), { class: "link" }))),
      mix.length > 0 && h("div", { class: "faint" }, mix.map(([name, share]) => `${name} ${percent(share)}`).join(" · ")),
      missing.length > 0 && h("div", { class: "path", title: missing.join("\n") }, missing[0]),
      card.flag && h("div", { class: "warning" }, icon("flag"), card.flag),
      h("div", { class: "row" }, app.actions(card).filter((own) => own.short).map((own) =>
        button(own.short, own.run, { disabled: own.disabled, title: `${own.text} (${own.key.toUpperCase()})` }))), fields);
    // Tabbing from the name to the action takes a step, which must not wipe what is being typed.
    if (kept && fields) head.getRootNode().activeElement.value = typing.value;
  }

  function drawCandidates() {
    const sought = filter.value.toLowerCase(), most = candidates[0]?.worth || 1;
    const found = candidates.filter((own) => own.feature.toLowerCase().includes(sought)).slice(0, MOST_LISTED);
    const stop = found.find((own) => own.feature === feature) ?? found[0];
    put(list, found.map((own) => h("div", {
      role: "option", "aria-selected": own.feature === feature, tabindex: own === stop ? 0 : -1, key: own.feature,
      onclick: () => choose(own.feature), style: { "--share": `${(100 * Math.max(own.worth ?? 0, 0)) / most}%` },
    }, h("span", { class: "text", title: `${own.feature} (${own.kind})` }, own.feature, own.feature === present && h("small", null, " in use")),
    h("i"), h("span", { title: own.worth == null ? "No split on it gains anything" : null }, number(own.worth, 3)))));
  }

  function onkeydown(event) {
    const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
    if (event.key === "Enter") event.target.ariaSelected === "true" ? draft?.apply() : event.target.click();
    if (event.key.startsWith("Arrow")) event.preventDefault();
    next?.focus();
    next?.click();
  }

  function choose(name, options) {
    [feature, draft] = [name, null];
    element.ariaBusy = true;
    drawCandidates();
    load(options);
  }

  const rank = latest(async (stale) => {
    const answer = await app.ask({ op: "candidates", logworth }, stale);
    if (!answer || stale()) return;
    ({ candidates, present } = answer);
    choose(present ?? candidates[0]?.feature);
    list.scrollTop = (list.querySelector("[aria-selected=true]")?.offsetTop ?? 0) - 48;
  });

  const load = latest(async (stale, options) => {
    const asked = subject, answer = feature && (await app.ask({ op: "feature", feature, logworth, ...options }, stale));
    if (stale() || asked !== subject) return;
    if (answer) return shape(answer);
    [shaping, branches, foot].forEach((part) => put(part));
    element.ariaBusy = false;
  });

  const preview = latest(async (stale, own) => {
    const answer = await app.send({ op: "preview", feature: own.feature, rule: own.rule });
    if (own !== draft || answer.stale) return;
    own.show(answer, stale());
    element.ariaBusy = stale();
  });

  function shape({ chart, rule, present: now }) {
    const options = h("div", { class: "row" }), size = (own) => own.groups?.length ?? own.cuts.length + 1;
    let keep = true, failed = false;
    const own = (draft = {
      feature, rule,
      change(changes) {
        const before = own.rule;
        own.rule = { ...before, ...changes };
        if (size(own.rule) !== size(before) && Number.isInteger(own.rule.missing)) own.rule.missing = null;
        failed = false;
        drawOptions();
        preview(own);
      },
      apply: () => canApply() && app.step("apply", { keep }, { feature: own.feature, rule: own.rule }),
      show(answer, outdated) {
        if (answer.error && outdated) return;
        failed = Boolean(answer.error);
        put(branches, failed ? h("div", { class: "warning", role: "alert" }, answer.error) : table(answer));
        if (!failed && !outdated) editor.previewed(answer);
        drawFoot();
      },
    });
    const unchanged = () => JSON.stringify(own.rule) === JSON.stringify(now);
    const canApply = () => own === draft && !failed && !card.locked && !unchanged();
    const editor = (rule.groups ? groupsEditor : cutsEditor)(app, chart, own);

    function drawOptions() {
      const ways = [[null, "as in a fit"], ["best", "to the best branch"], ["majority", "to the largest branch"], ["own", "to their own branch"],
        ...Array.from({ length: Math.min(size(own.rule), 50) }, (_, i) => [i, `to branch ${i + 1}`]), ["stop", "nowhere: stop here"],
        ...(app.view.spreads ? [["fractional", "to all, in shares"]] : [])];
      const sizes = [[0, "Find best…"], ...(app.view.multiway ? [2, 3, 4, 5, 6, 8].map((n) => [n, `${n > 2 ? "up to " : ""}${n} branches`]) : [[null, "rule"]])];
      put(options, h("span", { class: "faint" }, `Missing (${count(chart.rows.at(-1))})`),
        select("Missing values go", ways, own.rule.missing, (missing) => own.change({ missing })), h("span", { class: "grow" }),
        select("Find the best rule", sizes, 0, (n) => n !== 0 && choose(own.feature, { best: true, branches: n })));
      drawFoot();
    }

    function drawFoot() {
      const deep = card.leaves > (now ? size(now) + (now.missing === "own") : 0);
      const onchange = (event) => (keep = event.target.checked);
      const note = card.locked ? "This split is locked." : unchanged() ? "This is the present rule." : !deep ? "" :
        now ? h("label", null, h("input", { type: "checkbox", checked: keep, onchange }), " Keep the splits below") : `Replaces ${count(card.leaves)} leaves.`;
      put(foot, h("span", { class: "grow faint" }, note), now && !unchanged() && button("Reset", () => choose(own.feature)),
        button(now ? "Apply change" : "Apply split", own.apply, { class: "primary", disabled: !canApply() }));
    }

    put(shaping, editor.element, options);
    drawOptions();
    preview(own);
  }

  function table(found) {
    const most = Math.max(...found.rows);
    return h("table", { "aria-label": "Preview" },
      h("tr", null, h("th", null, "Branches"), h("th", null, "Rows"), h("th", null, "Train"), found.heldRows && h("th", null, "Valid")),
      found.conditions.slice(0, MOST_LISTED).map((text, i) => h("tr", null,
        h("td", { class: "text", title: text }, h("b", { class: "badge", style: { "--own": branchColour(i) } }, i + 1),
          found.flags[i] && icon("flag", found.flags[i]), condition(text)),
        h("td", { class: "bar", style: { "--share": `${(100 * found.rows[i]) / most}%` } }, count(found.rows[i])),
        h("td", { style: { background: paint(found.risk[i], 42) } }, app.rate(found.rate[i])),
        found.heldRows && h("td", { title: `${count(found.heldRows[i])} rows` }, app.rate(found.heldRate[i])))));
  }

  function draw(anew) {
    const view = app.view, now = `${view.revision} ${view.id} ${view.positive}`;
    card = view.cards.find((own) => own.id === view.id);
    drawHead();
    if (now === subject && !anew) return;
    const ways = view.rankings.map(([way, name]) => [way, `by ${name.replace("_", " ")}`]);
    logworth ??= ways[0][0];
    put(ranking, select("Rank features", ways, logworth, (way) => ((logworth = way), draw(true))));
    [subject, draft, element.ariaBusy] = [now, null, true];
    rank();
  }

  return { element, draw, focus: () => list.querySelector("[tabindex='0']")?.focus() };
}
