"""From a controller's CSV log to a `.tflite` policy, in a game with hybrid actions: BC first, then GAIL.

The log is written here, by a script that plays the game.
"""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tfrl


class Harvest(gym.Env):
    """Drive to each crop, and pick it with the tool for its kind. Gear 1 moves the robot, and gear 0 picks."""

    observation_space = spaces.Dict({"offset": spaces.Box(-20, 20, (2,)), "kind": spaces.Discrete(3)})
    action_space = spaces.Dict({"drive": spaces.Box(-1, 1, (2,)), "gear_and_tool": spaces.MultiDiscrete([2, 3])})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.sow()
        return self.observe(), {}

    def step(self, action):
        gear, tool = action["gear_and_tool"]
        picked = gear == 0 and tool == self.kind and np.linalg.norm(self.offset) < 1
        self.offset = np.clip(self.offset - gear * action["drive"], -20, 20)
        if picked:
            self.sow()
        self.steps += 1
        return self.observe(), float(picked), False, self.steps == 100, {}

    def sow(self):
        self.offset, self.kind = self.np_random.uniform(-5, 5, 2), self.np_random.integers(3)

    def observe(self):
        return {"offset": self.offset.astype("float32"), "kind": self.kind}


class Farmer:
    def act(self, observation):
        gear = int(np.linalg.norm(observation["offset"]) > 0.7)
        return {"drive": np.clip(observation["offset"], -1, 1), "gear_and_tool": [gear, observation["kind"]]}

    def reset(self):
        pass


def write_log(path):
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["Time", "Run", "dx", "dy", "Kind", "Drive x", "Drive y", "Gear", "Tool"])
        for run, episode in enumerate(tfrl.record(Farmer(), Harvest, 10, seed=0).split()):
            seen, done = episode.observations, episode.actions
            for step, cells in enumerate(
                zip(seen["offset"], seen["kind"], done["drive"], done["gear_and_tool"], strict=True)
            ):
                log.writerow([f"{step / 10} s", run, *cells[0], cells[1], *cells[2], *cells[3]])


def main():
    write_log(Path("harvest.csv"))
    demonstrations = tfrl.Episodes.load(
        "harvest.csv",
        spaces=Harvest(),
        observation_columns={"offset": ["dx", "dy"], "kind": "kind"},
        action_columns={"drive": "drive*", "gear_and_tool": ["gear", "tool"]},
        episode_column="run",
    )
    clone = tfrl.BC(Harvest, seed=0)
    clone.fit(demonstrations, epochs=20, validation_split=0.2, verbose=0)
    agent = tfrl.GAIL(Harvest, seed=0, policy=clone.policy)
    agent.fit(Harvest, steps=100_000, demonstrations=demonstrations)
    actor = tfrl.runtime.load(agent.export("harvest.tflite"))
    for name, player in {"the script": Farmer(), "BC": clone, "GAIL's .tflite": actor}.items():
        print(f"Mean return of {name}:", tfrl.evaluate(player, Harvest, 20, seed=100)["episode_return"])


if __name__ == "__main__":
    main()
