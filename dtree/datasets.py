"""Synthetic data to try dtree on."""

import numpy as np
import pyarrow as pa

_PURPOSES = [
    "car",
    "credit card",
    "debt consolidation",
    "education",
    "home",
    "medical",
    "small business",
]
_REGIONS = ["Central", "East", "North", "South", "West"]


def make_loans(n_rows: int = 1_000_000, seed: int = 0) -> pa.Table:
    """Invented consumer loans, with numbers, categories, dates and nulls. The target is `status`.

    >>> make_loans(100).num_rows
    100
    """
    rng = np.random.default_rng(seed)
    standing = rng.normal(size=n_rows)
    score = np.clip(690 + 55 * standing, 300, 850).astype(np.int16)
    income = np.round(np.exp(10.9 + 0.15 * standing + 0.5 * rng.normal(size=n_rows)), -2)
    amount = np.round(np.clip(income * rng.gamma(3, 0.08, n_rows), 500, 60_000), 2)
    debt = np.round(np.clip(rng.gamma(5, 0.04, n_rows) - 0.02 * standing, 0, 1), 3)
    grade = np.digitize(-standing + 0.5 * rng.normal(size=n_rows), [-1, -0.2, 0.6, 1.4])
    purpose = rng.choice(7, n_rows, p=[0.12, 0.22, 0.35, 0.05, 0.13, 0.06, 0.07])
    housing = rng.choice(3, n_rows, p=[0.45, 0.12, 0.43])
    issued = np.datetime64("2018-01-01") + rng.integers(0, 6 * 365, n_rows)
    long_term, no_job, no_income = rng.random((3, n_rows)) < np.array([[0.3], [0.06], [0.04]])
    downturn = (issued >= np.datetime64("2019-10-01")) & (issued < np.datetime64("2020-07-01"))
    risk = (
        -3.1
        - 0.5 * standing
        + 1.7 * (score < 620)
        + 2.0 * (debt > 0.36)
        + 1.3 * ((amount > 0.4 * income) & long_term)
        + (purpose == 6) * (0.9 + 2.2 * downturn)
        + 1.5 * no_job
        + 0.25 * (housing == 2)
    )
    defaulted = rng.random(n_rows) < 1 / (1 + np.exp(-risk))

    def category(codes: np.ndarray, levels: list[str], ordered: bool = False) -> pa.Array:
        return pa.DictionaryArray.from_arrays(codes.astype(np.int8), levels, ordered=ordered)

    return pa.table(
        {
            "issued": issued,
            "amount": amount,
            "term_months": np.where(long_term, 60, 36).astype(np.int8),
            "purpose": category(purpose, _PURPOSES),
            "grade": category(grade, list("ABCDE"), ordered=True),
            "credit_score": score,
            "income": pa.array(income, mask=no_income),
            "debt_to_income": debt,
            "years_employed": pa.array(
                np.minimum(rng.geometric(0.15, n_rows) - 1, 40).astype(np.int16), mask=no_job
            ),
            "housing": category(housing, ["mortgage", "own", "rent"]),
            "region": category(rng.integers(0, 5, n_rows), _REGIONS),
            "first_loan": rng.random(n_rows) < 0.4,
            "status": category(defaulted, ["repaid", "defaulted"]),
        }
    )


def make_applicants(n_rows: int = 100_000, seed: int = 0) -> pa.Table:
    """Invented applicants, whose risk follows a slanted line and a circle on the map.

    It is high where debt is large for the income, and near a town. The target is `status`.

    >>> make_applicants(100).num_rows
    100
    """
    rng = np.random.default_rng(seed)
    income = np.round(np.exp(10.9 + 0.5 * rng.normal(size=n_rows)), -2)
    debt = np.round(income * rng.gamma(5, 0.04, n_rows), 2)
    east, north = np.round(rng.uniform(0, [60, 40], (n_rows, 2)), 2).T
    stretched, in_town = debt - 0.27 * income >= -900, np.hypot(east - 31, north - 18) < 11
    defaulted = rng.random(n_rows) < np.where(stretched, 0.8, np.where(in_town, 0.65, 0.04))
    return pa.table(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": income,
            "debt": debt,
            "east": east,
            "north": north,
            "status": np.where(defaulted, "defaulted", "repaid"),
        }
    )
