"""`overlap=True` takes the next steps during each update."""

import functools
import threading
import time

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, forget_replay, small, state_of, under_verify


class Watched(gym.Wrapper):
    """Notes its threads and actions, and calls `on_step` with the number of each step."""

    def __init__(self, name="CartPole-v1", on_step=lambda _: None):
        super().__init__(gym.make(name))
        self.threads, self.actions, self.on_step = set(), [], on_step

    def step(self, action):
        self.threads.add(threading.get_ident())
        self.actions.append(action)
        self.on_step(len(self.actions))
        return self.env.step(action)


@pytest.fixture(scope="module", params=["ppo", "dqn", *under_verify("impala", "c51", "sac", "td3", "td7")])
def fresh(request, tmp_path_factory):
    """Returns a function that gives the agent in its first state, and one that makes its env."""
    name, path = request.param, tmp_path_factory.mktemp("overlap") / "first.weights.h5"
    make = functools.partial(Watched, "Pendulum-v1" if name in ("sac", "td3", "td7") else "CartPole-v1")
    agent = small(name, make, overlap=True, **{"rollout_steps": 64} if name in ("ppo", "impala") else {})
    agent.save_weights(path)

    def restore():
        agent.load_weights(path)
        forget_replay(agent)
        return agent

    return restore, make


@pytest.mark.backends
def test_a_run_repeats_however_slow_the_env_is_and_takes_no_step_too_many(fresh):
    restore, make = fresh

    def train(on_step, epochs):
        agent, env = restore(), make(on_step)
        history = agent.fit(env, 384, epochs=epochs, verbose=0).history
        assert (len(env.actions), agent.env_steps, env.threads) == (384, 384, {threading.get_ident()})
        return [*state_of(agent), sum(history["episodes"])]

    assert_same(train(lambda _: None, 1), train(lambda step: time.sleep(0.05 * (step % 64 == 1)), 3))


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_error_in_the_env_leaves_a_whole_update_that_callbacks_have_seen(fresh, error):
    def fail(step):
        if step == 260:
            raise error

    (restore, make), seen = fresh, []
    agent = restore()
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: seen.append(state_of(agent)))
    with pytest.raises(error):
        agent.fit(make(fail), 384, callbacks=[watch], verbose=0)
    assert (agent.env_steps, len(seen)) == (256, 4)
    assert_same(seen[-1], state_of(agent))
    assert not any(thread.name.startswith("tfrl") for thread in threading.enumerate())


class Lagging(tfrl.PPO):
    """Each update makes the policy prefer the other choice, and all but always take it."""

    def prepare(self, rollout):
        batch = super().prepare(rollout)
        return batch.replace(lag=batch.acted_log_probs - batch.log_probs)

    def train_step(self, batch):
        bias = self.policy.head.parts[0].outputs.bias
        bias.assign(keras.ops.where(bias[0] > 0, np.float32([-8, 8]), np.float32([8, -8])))
        return {"loss": keras.ops.mean(batch.lag)}


@pytest.mark.backends
@pytest.mark.parametrize("width", [4, *under_verify(300_000)], ids=["LiteRT", "XLA"])
def test_the_weights_that_act_are_one_update_old_and_give_the_probabilities(width):
    env = Watched()
    agent = Lagging(env, seed=0, overlap=True, network=width, rollout_steps=16, batch_size=16, passes=1)
    agent.policy.head.parts[0].outputs.set_weights([np.zeros((width, 2)), np.float32([8, -8])])
    history = agent.fit(env, 80, epochs=5, verbose=0).history
    assert env.actions == np.repeat([0, 0, 1, 0, 1], 16).tolist()
    assert history["loss"] == pytest.approx([0, 16, 16, 16, 16], abs=1e-3)


def test_what_cannot_overlap_is_refused():
    with pytest.raises(tfrl.InputError, match=r"overlap .* update_every"):
        small("dqn", Counter, overlap=True, update_every="episode")
    with pytest.raises(tfrl.InputError, match="overlap is for envs in this process"):
        small("ppo", Counter, overlap=True).fit(Counter, 64, workers=1)
