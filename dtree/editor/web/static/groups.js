// Shapes a rule of groups: a list of levels, each with the branch that it takes.
import { branchColour, button, count, counted, h, paint, put, select } from "./dom.js";

const PAGE = 60, MOST_BUTTONS = 5;

export function groupsEditor(app, chart, draft) {
  const list = h("div", { class: "levels" }), foot = h("div", { class: "row" });
  const all = chart.keys.map((key, i) => ({ key, i, name: chart.levels[i], folded: chart.levels[i].toLowerCase() }));
  const most = Math.max(...chart.rows), orders = {
    rate: (a, b) => (chart.rate[b.i] ?? -Infinity) - (chart.rate[a.i] ?? -Infinity) || 0,
    rows: (a, b) => chart.rows[b.i] - chart.rows[a.i],
    name: (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }),
  };
  let order = all.length > PAGE ? "rows" : "rate", sought = "", limit = PAGE;

  function move(levels, branch) {
    const keys = new Set(levels.map((level) => level.key));
    const groups = draft.rule.groups.map((group) => group.filter((key) => !keys.has(key)));
    groups[branch] = [...(groups[branch] ?? []), ...keys];
    draft.change({ groups: groups.filter((group) => group.length) });
    draw();
  }

  function picker(levels, name, own) {
    const n = draft.rule.groups.length, branches = Array.from({ length: n + 1 }, (_, branch) => branch);
    if (n > MOST_BUTTONS) {
      const options = branches.map((branch) => [branch, branch < n ? `${branch + 1}` : "new"]);
      return select(`Branch of ${name}`, [...(own == null ? [[own, "–"]] : []), ...options], own, (branch) => move(levels, branch));
    }
    return h("span", { class: "picker" }, branches.map((branch) => button(branch < n ? `${branch + 1}` : "+", () => move(levels, branch), {
      key: `${name} ${branch}`, "aria-pressed": branch === own, style: { "--own": branchColour(branch) },
      "aria-label": `${name} to ${branch < n ? `branch ${branch + 1}` : "a new branch"}`, title: branch < n ? null : "To a new branch",
    })));
  }

  function draw() {
    const branchOf = new Map(draft.rule.groups.flatMap((group, branch) => group.map((key) => [key, branch])));
    const found = all.filter((level) => level.folded.includes(sought)).sort(orders[order]);
    put(list, h("table", null,
      h("tr", null, h("th", null, "Level"), h("th", null, "Rows"), h("th", null, "Train"), chart.heldRows && h("th", null, "Valid"), h("th", null, "Branch")),
      found.slice(0, limit).map((level) => h("tr", null,
        h("td", { class: "text", title: level.name }, level.name),
        h("td", { class: "bar", style: { "--share": `${(100 * chart.rows[level.i]) / most}%` } }, count(chart.rows[level.i])),
        h("td", { style: { background: paint(chart.risk[level.i], 42) } }, app.rate(chart.rate[level.i])),
        chart.heldRows && h("td", { title: `${count(chart.heldRows[level.i])} rows` }, app.rate(chart.heldRate[level.i])),
        h("td", null, picker([level], level.name, branchOf.get(level.key)))))),
    found.length > limit && button(`Show more of ${count(found.length)}`, () => ((limit += 5 * PAGE), draw()), { class: "link" }));
    const shown = counted(found.length, "match", "matches");
    put(foot, sought && (found.length ? [`Move ${shown} to`, picker(found, shown)] : "No level matches."));
  }

  const search = h("input", {
    type: "search", class: "grow", placeholder: `Search ${counted(all.length, "level")}`, "aria-label": "Search levels",
    oninput: (event) => (([sought, limit] = [event.target.value.toLowerCase(), PAGE]), draw()),
  });
  const sorts = Object.keys(orders).map((name) => [name, `By ${name}`]);
  draw();
  return {
    element: h("div", null, h("div", { class: "row" }, search, select("Order of levels", sorts, order, (name) => ((order = name), draw()))), foot, list),
    previewed() {},
  };
}
