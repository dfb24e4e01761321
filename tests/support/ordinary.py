"""One table with each kind of column that programs respell, and its rows as those programs give them back."""

import numpy as np
import pandas as pd

CODE_RATES = {999_999_997: 0.9, 999_999_998: 0.1, 999_999_999: 0.5}
OBJECTIVES = [
    {"name": "paid", "type": "classification", "column": "paid", "favourable": "True"},
    {"name": "fairness", "type": "fairness", "of": "paid", "groups": ["sex"]},
]


def customers(rows=2000, seed=0):
    """A special code in `balance` decides a row's chance of having paid. In other rows, all the columns do."""
    random = np.random.default_rng(seed)
    born = pd.Timestamp("1945-01-01") + pd.to_timedelta(random.integers(0, 20_000, rows), "D")
    postcode = random.choice(["01727", "00501", "90759", "43269"], rows)
    owner, car = random.random(rows) < 0.5, random.integers(0, 2, rows)
    balance = np.where(random.random(rows) < 0.4, random.choice(list(CODE_RATES), rows), random.integers(0, 9000, rows))
    logit = 2 * (born.year < 1968) + 2 * (postcode < "1") + 2 * owner + 2 * car - 4
    chance = pd.Series(balance).map(CODE_RATES).fillna(pd.Series(1 / (1 + np.exp(-logit))))
    income = random.normal(50, 10, rows).round(1).astype(object)
    income[::25] = "tbd"
    columns = {"born": born.strftime("%Y-%m-%d"), "postcode": postcode, "owner": owner, "car": car, "balance": balance}
    columns |= {"income": income, "sex": random.choice(["F", "M"], rows), "paid": random.random(rows) < chance}
    return pd.DataFrame(columns)


def respelt(frame):
    return frame.assign(
        born=pd.to_datetime(frame.born).dt.strftime("%d-%b-%y"),
        postcode=frame.postcode.astype(int),
        owner=frame.owner.astype(int),
        car=frame.car.astype(bool),
        paid=frame.paid.astype(int),
    )
