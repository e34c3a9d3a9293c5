"""The recurrent actor-critic with curiosity of Pathak et al. 2017, on Pong. Needs the `atari` extra.

It takes most of an hour on two cores. `docs/memory.md` has the same agent as one command, which also validates.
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
    rollout_steps=10,
    learning_rate=7e-4,
)
checkpoint = keras.callbacks.ModelCheckpoint("pong.keras")
history = agent.fit(GAME, steps=1_200_000, num_envs=16, callbacks=[checkpoint]).history
agent.export("pong.tflite")
print(f"Mean return {history['episode_return'][-1]:.1f}, intrinsic reward {history['intrinsic_reward'][-1]:.2g} a step")
