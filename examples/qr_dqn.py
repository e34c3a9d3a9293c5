"""A new algorithm from outside the package: QR-DQN (Dabney et al. 2018, arXiv:1710.10044).

The class holds its settings, the shape of its head and its loss. Replay, n-step returns, double-Q, dueling, masks,
memory, priorities, `fit`, callbacks, saving and export come from `tfrl.ValueAgent`.
"""

import keras
import numpy as np
from keras import ops

import tfrl


@keras.saving.register_keras_serializable("examples")
class QRDQN(tfrl.ValueAgent):
    """Learns evenly spaced quantiles of each action's return, and acts on their mean."""

    learning_rate = tfrl.ValueAgent.learning_rate.with_default(1e-3)
    quantiles = tfrl.Setting(16, "How many quantiles of the return are learned.", minimum=1, fixed=True)
    huber_delta = tfrl.Setting(1.0, "The error beyond which the loss grows linearly.", above=0)

    def build_networks(self):
        super().build_networks(outputs=self.quantiles)

    def compute_loss(self, batch):
        """The paper's equation 10: each quantile against each sample of r + γ Z'(s', a')."""
        targets = batch.rewards[:, None] + batch.discounts[:, None] * self.next_outputs(batch)
        quantiles = self.taken_outputs(batch)
        errors = targets[:, None, :] - quantiles[:, :, None]
        levels = (np.arange(self.quantiles, dtype="float32")[:, None] + 0.5) / self.quantiles
        weights = ops.where(errors < 0, 1 - levels, levels)
        losses = ops.sum(ops.mean(weights * tfrl.ops.huber(errors, self.huber_delta), axis=2), axis=1)
        return batch.weighted_mean(losses), {
            "q_value": quantiles,
            "td_error": losses,
            "spread": quantiles[:, -1] - quantiles[:, 0],
        }


if __name__ == "__main__":
    env = "CartPole-v1"
    agent = QRDQN(env, seed=0)
    best = keras.callbacks.ModelCheckpoint("qr_dqn.keras", "val_episode_return", mode="max", save_best_only=True)
    stop = tfrl.callbacks.StopAtReturn(500)
    agent.fit(env, steps=200_000, epochs=20, validation_env=env, validation_episodes=30, callbacks=[best, stop])

    agent = tfrl.load("qr_dqn.keras")
    upright = ops.convert_to_numpy(agent.policy.action_outputs(np.zeros((1, 4), "float32")))[0, 0]
    print("Quantiles of the discounted return, upright and pushing left:", upright.round(1))

    actor = tfrl.runtime.load(agent.export("qr_dqn.tflite"))
    print(f"Mean return of the .tflite file: {tfrl.evaluate(actor, env, 100, seed=0)['episode_return']:.1f}")
