"""
Predict from a table, with reasons
==================================

`TableClassifier` takes text, dates and missing cells as they are. It predicts by a vote of the
nearest training rows, so it can list the rows behind each prediction. This example needs pandas.
"""

# %%
# A table of flights
# ------------------
# The table is synthetic. Delays are likelier late in the day and in strong wind. On northern routes
# they are also likelier in winter. The gate has no effect.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nearwise as nw

random, n = np.random.default_rng(0), 2000
flights = pd.DataFrame(
    {
        "route": random.choice(["Oslo", "Tromsø", "Lisbon", "Malta"], n),
        "date": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(730, size=n), "D"),
        "hour": random.integers(6, 23, n),
        "wind": random.gamma(4, 4, n).round(),
        "gate": random.choice(list("ABCDEF"), n),
    }
)
is_icy = flights.route.isin(["Oslo", "Tromsø"]) & flights.date.dt.month.isin([11, 12, 1, 2, 3])
log_odds = (flights.hour - 17) / 3 + (flights.wind - 16) / 5 + 4 * is_icy
y = np.where(log_odds > random.logistic(size=n), "late", "on time")
flights.loc[random.random(n) < 0.05, "wind"] = np.nan
print(flights.head(3))

# %%
# Fit and predict
# ---------------

model = nw.TableClassifier().fit(flights[:1500], y[:1500])
print(f"accuracy on new flights:      {model.score(flights[1500:], y[1500:]):.0%}")
print(f"by always saying on time:     {np.mean(y[1500:] == 'on time'):.0%}")
print(f"by the rule behind the table: {np.mean(((log_odds > 0) == (y == 'late'))[1500:]):.0%}")

# %%
# The rows behind a prediction
# ----------------------------
# `TableClassifier.explain` lists the training rows that voted, with the heaviest first.

flight = [{"route": "Oslo", "date": "2024-01-15", "hour": 12, "wind": 14, "gate": "C"}]
flight = pd.DataFrame(flight)
print(f"chance of a delay: {model.predict_proba(flight)[0, 0]:.0%}\n")
print(model.explain(flight, top=5)[["weight", "target", *flights.columns]].round({"weight": 3}))

# %%
# The plot on the left shows how the whole vote is spread. That on the right shows which columns the
# model relies on.

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.6), width_ratios=[3, 2], layout="constrained")
for outcome, voters in model.explain(flight).groupby("target"):
    left.scatter(voters.hour, voters.wind, 4000 * voters.weight, alpha=0.6, label=outcome)
left.scatter(flight.hour, flight.wind, 150, "black", marker="*", label="the new flight")
left.set(xlabel="hour", ylabel="wind", title="Voters, sized by weight")
left.legend()
nw.plot.importances(model, ax=right).set_title("Columns")
plt.show()
