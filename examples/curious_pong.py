"""The recurrent actor-critic with curiosity of Pathak et al. 2017, on Pong. Needs the `atari` extra.

Pong takes millions of steps, which is hours on two cores. `docs/memory.md` has the same run as one command.
"""

import keras

import tfrl

GAME = "PongNoFrameskip-v4"

agent = tfrl.A2C(
    tfrl.envs.make(GAME, screen_size=42),  # From here on, the id alone gives 42×42 frames.
    seed=0,
    network=tfrl.networks.SmallCNN(),
    memory=keras.layers.GRUCell(256),
    share_network=True,
    curiosity=tfrl.ICM(network=tfrl.networks.SmallCNN()),
)
history = agent.fit(GAME, steps=4_000_000, callbacks=[keras.callbacks.ModelCheckpoint("pong.keras")]).history
agent.export("pong.tflite")
print(f"Mean return {history['episode_return'][-1]:.1f}, intrinsic reward {history['intrinsic_reward'][-1]:.2g} a step")
