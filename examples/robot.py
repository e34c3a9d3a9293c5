"""A day's work on one real-time env. Run it again, and it goes on with yesterday's agent and experience.

Pendulum stands in for the robot. Nothing is learned or compiled while an episode runs.
"""

from pathlib import Path

import gymnasium as gym

import tfrl

AGENT, REPLAY = Path("robot.keras"), Path("robot_replay.npz")

with gym.make("Pendulum-v1") as robot:
    if AGENT.exists():
        agent = tfrl.load(AGENT)
        agent.replay.add(REPLAY)
    else:
        agent = tfrl.SAC(robot, seed=0, update_every="episode", network=(64, 64))
    agent.fit(robot, steps=4000)
    agent.replay.to_episodes().save(REPLAY)
    agent.save(AGENT)
    agent.export("robot.tflite", quantize="int8", calibration=REPLAY)
    score = agent.evaluate(robot, episodes=5)["episode_return"]
print(f"After {agent.env_steps:,} steps in all, the mean return is {score:.0f}")
