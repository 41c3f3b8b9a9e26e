import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dtree

pytestmark = pytest.mark.filterwarnings("ignore:Set aside")


def shops(n_rows, seed, n_shops=40):
    """A high price helps in every other shop and hurts in the rest, so all have one mean."""
    rng = np.random.default_rng(seed)
    shop, price = rng.integers(n_shops, size=n_rows), rng.normal(size=n_rows)
    codes = pd.DataFrame({"shop": shop, "till": rng.integers(30, size=n_rows)}).map("n{}".format)
    sales = price * np.where(shop % 2, 1, -1) + 0.2 * rng.normal(size=n_rows)
    return codes.assign(other=rng.normal(size=n_rows), price=price, sales=sales)


@pytest.mark.parametrize(
    "model",
    [
        dtree.DecisionTreeRegressor(),
        dtree.RandomForestRegressor(n_estimators=20),
        dtree.GradientBoostingRegressor(),
        dtree.GradientBoostingClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_levels_that_only_change_another_effect_are_kept(model):
    train, test = shops(3000, 0), shops(2000, 1)
    if type(model).__name__.endswith("Classifier"):
        train, test = (own.assign(sales=own["sales"] > 0) for own in (train, test))
    assert model.fit(train, "sales").score(test, "sales") > 0.7  # Without the shop, 0 or 0.5.
    assert list(model.set_aside_) == ["till"]


def test_partitions_do_not_change_their_ranks():
    rows = shops(3000, 0)
    whole, parts = (
        dtree.DecisionTreeRegressor(max_depth=6, validation=0.3).fit(own, "sales")
        for own in (rows, dd.from_pandas(rows, npartitions=5))
    )
    assert "shop" in whole.to_text() and whole.to_text() == parts.to_text()


def test_held_out_rows_cannot_vouch_for_them():
    rows = shops(6000, 0).assign(held=np.arange(6000) % 2 == 0)
    rows["sales"] = rows["sales"].where(rows["held"], rows["other"])
    model = dtree.DecisionTreeRegressor(max_depth=3, validation="held").fit(rows, "sales")
    assert list(model.set_aside_) == ["shop", "till"]
