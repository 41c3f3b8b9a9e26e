"""What the editor's page waits for: each request, with its validation rows and its new view.

python -m benchmarks.editor_page [--rows N] [--missing learn,fractional]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dtree
from benchmarks import shapes
from benchmarks.harness import print_table
from dtree.editor.web.workbench import Workbench


def _requests(editor: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """In the order in which the page would send them. At a depth, the node is the largest."""
    nodes = editor.model.nodes()
    cut = nodes[nodes["feature"].str.startswith("x", na=False)]
    for depth in (0, 2, 4):
        node = int(cut[cut["depth"] == depth]["rows"].idxmax())
        place = f"depth {depth}" if depth else "the root"
        asked = {"id": node, "feature": nodes["feature"][node], "logworth": True}
        asked["rule"] = {"cuts": ["0.3"], "missing": None}
        step = asked | {"op": "step", "step": "apply"}
        yield f"rank the features at {place}", asked | {"op": "candidates"}
        yield f"chart a feature at {place}", asked | {"op": "feature"}
        yield f"preview a cut-off at {place}", asked | {"op": "preview"}
        yield f"split at {place}", step
        editor.undo()
        yield f"move the cut-off at {place}, keeping the splits", step | {"options": {"keep": True}}
        editor.undo()


def page_times(model: Any, rows: Any, path: Path) -> dict[str, str]:
    editor, times = model.edit(rows, "y", validation=0.3), {}
    workbench = Workbench(editor, path)
    workbench.answer({"op": "view"})
    for name, request in _requests(editor):
        wall, cpu = time.perf_counter(), time.process_time()
        answer = workbench.answer(request | {"revision": workbench.revision})
        assert "error" not in answer, answer
        times[name] = f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} CPU)"
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--missing", default="learn,fractional")
    options = parser.parse_args()
    rules, columns, small = options.missing.split(","), [], shapes.held_out("mixed")
    for missing in rules:
        model = dtree.DecisionTreeClassifier(max_depth=10, missing=missing).fit(small, "y")
        for table in (small, shapes.parquet("mixed", options.rows)):  # The first loads kernels.
            with tempfile.TemporaryDirectory() as folder:
                times = page_times(model, table, Path(folder, "edited.dtree"))
        columns.append(times)
    rows = ([name, *(own[name] for own in columns)] for name in columns[0])
    print_table(["request", *rules], rows)


if __name__ == "__main__":
    main()
