"""How long a tree of 1,000 leaves takes to show and to export: python -m benchmarks.showing"""

import dtree
from benchmarks.harness import best_of, print_table
from dtree.datasets import make_loans


def main() -> None:
    training, held_out = make_loans(50_000), make_loans(20_000, seed=1)
    model = dtree.DecisionTreeClassifier(max_leaf_nodes=1000, max_depth=None, missing="surrogate")
    model.fit(training, "status")
    jobs = {
        "to_text()": model.to_text,
        "rules()": lambda: str(model.rules()),
        "to_sql()": model.to_sql,
        "to_onnx()": lambda: model.to_onnx().SerializeToString(),
        "to_dot()": model.to_dot,
        "to_svg(max_leaves=None)": lambda: model.to_svg(max_leaves=None),
        "to_html(X, y)": lambda: model.to_html(held_out, "status"),
    }
    print(f"{model.get_n_leaves():,} leaves, depth {model.get_depth()}, with surrogates")
    # The first of the two calls also imports libraries and loads kernels.
    timed = {name: best_of(2, job) for name, job in jobs.items()}
    print_table(
        ["method", "seconds", "kB"],
        [
            (f"`{name}`", f"{s:.2f}", f"{len(made) / 1000:,.0f}")
            for name, (s, made) in timed.items()
        ],
    )


if __name__ == "__main__":
    main()
