"""From a thermostat's CSV to a served policy, which is logged and then improved from its own log.

No agent ever steps an env. The simulated house stands for the real one: a script in it writes the first log, and the
policies are tried in it. They are exported to `serving/heating`. If TF Serving runs on that folder, give the model's
URL as the second argument. The first is the months that each log lasts.
"""

import csv
import datetime
import math
import sys
from pathlib import Path

import numpy as np

import tfrl

SETTINGS = "off", "low", "high"
STEP, DAY = datetime.timedelta(minutes=30), 48
COLUMNS = {
    "observation_columns": ["room", "outside", "hour", "tariff"],
    "action_columns": "heating",
    "action_words": list(SETTINGS),
    "time_column": "time",
    "empty_cells": "skip",
}


class House:
    """Each step costs its energy, at three times the price in the peak hours, and a penalty for a room under 20 °C."""

    def __init__(self, seed):
        self.random, self.sky = np.random.default_rng(seed).spawn(2)
        self.time, self.room, self.weather = datetime.datetime(2025, 1, 1), 20.0, 0.0

    def sense(self):
        hour = self.time.hour + self.time.minute / 60
        outside = 4 + self.weather - 3 * math.cos((hour - 3) * math.pi / 12)
        return {"room": self.room, "outside": outside, "hour": hour, "tariff": "peak" if 16 <= hour < 21 else "base"}

    def heat(self, setting):
        now = self.sense()
        self.room += 0.6 * setting - 0.03 * (self.room - now["outside"]) + self.random.normal(0, 0.05)
        self.weather = 0.99 * self.weather + self.sky.normal(0, 0.3)
        self.time += STEP
        return 0.1 * setting * (3 if now["tariff"] == "peak" else 1) + 0.3 * max(0, 20 - self.room) ** 2


def old_thermostat(house):
    """It aims at 21 °C whatever the price, and the residents often override it."""
    setting = 2 if house.room < 20.5 else 1 if house.room < 21.5 else 0
    return house.random.integers(3) if house.random.random() < 0.3 else setting


def write_first_log(path, days, seed):
    house = House(seed)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, ["time", *house.sense(), "heating", "cost"])
        table.writeheader()
        for _ in range(days * DAY):
            row, setting = {"time": house.time, **house.sense()}, old_thermostat(house)
            row |= {"heating": SETTINGS[setting], "cost": house.heat(setting)}
            table.writerow(row | ({"outside": ""} if house.random.random() < 0.001 else {}))  # The sensor drops out.


def run(actor, days, seed, *, explore=False):
    """Lets an actor, or without one the old thermostat, heat the house. Returns the mean return of a day."""
    house, total = House(seed), 0.0
    for _ in range(days * DAY):
        setting = old_thermostat(house) if actor is None else actor.act(house.sense(), deterministic=not explore)
        total -= (cost := house.heat(setting))
        if explore:
            actor.reward(-cost)
    return float(total / days)


def learn_and_serve(log, seed, epochs=50):
    agent = tfrl.IQL(log, seed=seed, network=(64, 64), gamma=0.95, advantage_weight=2)
    history = agent.fit(log, epochs, validation_split=0.2, validation_freq=epochs, max_episode_steps=DAY, verbose=0)
    logged, low, high = (
        history.history[f"val_{name}"][-1] for name in ("logged_return", "estimated_low", "estimated_high")
    )
    print(f"A held-out day of the log returns {logged:.2f}. The new policy should get {low:.2f} to {high:.2f}.")
    agent.export("serving/heating", verbose=False)


def main(months=12, served="serving/heating", seed=0):
    days, trial = 30 * int(months), seed + 100  # Each policy is tried in the same weather.
    write_first_log(Path("thermostat.csv"), days, seed)
    learn_and_serve(first_log := tfrl.Episodes.load("thermostat.csv", **COLUMNS), seed)
    returns = {"old thermostat": run(None, days, trial), "first policy": run(tfrl.runtime.load(served), days, trial)}

    run(tfrl.runtime.load(served, seed=seed, log="heating-log"), days, seed + 200, explore=True)
    learn_and_serve(tfrl.Episodes.concatenate([first_log, "heating-log"]), seed)
    returns["second policy"] = run(tfrl.runtime.load(served), days, trial)
    print("Mean return of a day:", {name: round(value, 2) for name, value in returns.items()})
    return returns


if __name__ == "__main__":
    main(*sys.argv[1:])
