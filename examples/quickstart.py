"""Train PPO on CartPole, save it, export it, and play the exported file."""

import tfrl

ENV = "CartPole-v1"

agent = tfrl.PPO(ENV, seed=0)
agent.fit(ENV, steps=50_000, validation_env=ENV)
agent.save("cartpole.keras")
print("For TF Serving:", agent.export("serving/cartpole"))
print("For a device:", agent.export("cartpole.tflite"))

# This needs only NumPy and LiteRT.
actor = tfrl.runtime.load("cartpole.tflite")
print("The pole leans right, so the action is", actor.act([0.0, 0.0, 0.1, 0.0]))

for name, player in {"agent": agent, "cartpole.tflite": actor}.items():
    print(f"{name}: mean return {tfrl.evaluate(player, ENV, episodes=20, seed=0)['episode_return']:.1f}")
