"""C51 on Breakout, from training to a `.tflite` file that is shown to play like the agent. Needs the `atari` extra.

These steps are only a start: published scores take 10 million.
"""

import numpy as np

import tfrl

GAME = "BreakoutNoFrameskip-v4"

agent = tfrl.C51(GAME, seed=0)
agent.fit(GAME, steps=80_000)
agent.save("breakout.keras")

agent = tfrl.load("breakout.keras")
recording = tfrl.record(agent, GAME, steps=1000, seed=0)
recording.save("breakout.npz")

actor = tfrl.runtime.load(agent.export("breakout.tflite"))
report = tfrl.verify(actor, recording)
print(report)

# Where two actions are worth the same, rounding picks one. Any other difference would be a fault.
for step in report.differing_steps:
    observation = recording.observations[step]
    values = np.array(agent.policy.q_values(observation[None]))[0]
    assert values.max() - values[actor.act(observation)] < 1e-5, f"Step {step} is no tie: {values}"

print("The recorded games' returns:", recording.returns.tolist())
