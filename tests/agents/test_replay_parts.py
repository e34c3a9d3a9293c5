"""Memory, priorities and reward models in the agents with a replay buffer."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from examples.tqc import TQC
from tests.agents.test_continuous import Bowl, batch_for
from tests.agents.test_value_agents import MASKED, one_step, with_outputs
from tests.probes import Constant, Counter, Cue, Sampled
from tests.roster import SMALL, assert_same, small, state_of, under_verify
from tfrl.evaluation.actors import replay
from tfrl.export.distillation import distil

pytestmark = pytest.mark.backends


class Doubled(tfrl.RewardModel):
    def compute_rewards(self, batch):
        return 2 * batch.rewards + batch.next_observations[:, 1] - batch.observations[:, 1], {"own": batch.rewards}


def test_a_reward_model_rewards_each_step_of_a_return_before_the_scale():
    seen = []

    class Watched(tfrl.DQN):
        def train_step(self, batch):
            seen.extend(zip(np.array(batch.observations)[:, 1], np.array(batch.rewards), strict=True))
            return super().train_step(batch)

    agent = small(Watched, Counter(), reward_model=Doubled(), n_step=2, gamma=0.5, reward_scale=0.1, warmup_steps=0)
    agent.compile(run_eagerly=True)
    logs = agent.update(tfrl.record(agent, Counter(3), 2))
    rewards = 3, 5, 7  # Twice the step's number, and 1 for the step between its observations.
    wanted = {0: rewards[0] + rewards[1] / 2, 1: rewards[1] + rewards[2] / 2, 2: rewards[2]}
    assert dict(seen) == pytest.approx({step: 0.1 * total for step, total in wanted.items()})
    assert 1 < logs["own"] < 3
    assert agent.replay.to_episodes().returns.tolist() == [6, 6]


@pytest.mark.parametrize("algorithm", ["dqn", *under_verify("c51", "sac", "td3", TQC)])
def test_all_parts_combine_and_come_back_from_a_backup(algorithm, tmp_path):
    observation = gym.spaces.Dict(joints=gym.spaces.Box(-1, 1, (2,)), mode=gym.spaces.Discrete(3))
    action = gym.spaces.Discrete(2) if algorithm in ("dqn", "c51") else gym.spaces.Box(0, 1, (2,))

    def env():
        return Sampled(observation, action)

    def make():
        parts = {"memory": keras.layers.LSTMCell(3), "curiosity": tfrl.ICM(network=4, width=4), "prioritized": True}
        parts |= {"sequence_length": 4, "burn_in": 2, "n_step": 2, "replay_size": 200}
        if algorithm is TQC:
            return TQC(env, seed=0, network=8, warmup_steps=64, batch_size=16, update_every=64, quantiles=4, **parts)
        return small(algorithm, env, **parts)

    def run(agent):
        return agent.fit(env, 256, epochs=2, callbacks=[tfrl.callbacks.Backup(tmp_path / "b", keep=True)], verbose=0)

    history = run(agent := make()).history
    assert history["inverse_loss"][0] != history["inverse_loss"][1]
    assert min(history["intrinsic_reward"]) > 0
    assert len(np.unique(agent.learner.priorities.dump()["priorities"])) > 20
    assert int(agent.reward_models[0].optimizer.iterations.numpy()) == history["gradient_steps"][-1]
    assert len(list((tmp_path / "b").glob("priorities-*"))) == 1

    agent.save(tmp_path / "agent.keras")
    assert_same(state_of(tfrl.load(tmp_path / "agent.keras")), state_of(agent))
    kept = state_of(agent), agent.learner.priorities.dump(), agent.replay.columns, agent.replay.successors
    agent.replay.clear()
    run(agent)
    assert_same(state_of(agent), kept[0])
    np.testing.assert_equal((agent.learner.priorities.dump(), agent.replay.columns, agent.replay.successors), kept[1:])


def test_each_algorithm_weighs_its_rows():
    cases = [(with_outputs(small("dqn", MASKED), [1, 2, 3], [3, 2, 1]), one_step([1, 1, 1]))]
    cases += [(small("c51", MASKED), one_step([1, 1, 1]))]
    cases += [(agent, batch_for(agent)) for agent in (small("sac", Bowl), small("td3", Bowl))]
    for agent, batch in cases:
        (plain, logs), weights = agent.compute_loss(batch), ops.full_like(batch.rewards, 0.25)
        weighted, same_logs = agent.compute_loss(batch.replace(weights=weights))
        assert float(weighted) == pytest.approx(float(plain) / 4)
        np.testing.assert_array_equal(logs["td_error"], same_logs["td_error"])


def test_priorities_are_the_errors_of_the_rows_that_were_learned_from():
    settings = {"learning_rate": 0, "n_step": 1, "gamma": 0, "priority_exponent": 1, "warmup_steps": 0}
    agent = with_outputs(small("dqn", Counter(), prioritized=True, **settings), [0, 0], [0, 0])
    agent.update(tfrl.record(agent, Counter(5), 2))
    agent.update(tfrl.record(agent, Counter(5), 2))
    in_the_envs_units = agent.learner.priorities.dump()["priorities"] * float(agent.value_unit)
    assert in_the_envs_units == pytest.approx([1, 2, 3, 4, 5] * 4, abs=1e-3)


def test_an_algorithm_that_logs_no_errors_refuses_priorities_and_one_that_forgets_the_state_is_refused():
    class Careless(tfrl.DQN):
        def compute_loss(self, batch):
            return ops.mean(self.policy.q_values(batch.observations)), {}

    with pytest.raises(tfrl.InputError, match=r"prioritized=True needs each step's error, but Careless"):
        small(Careless, Counter(), prioritized=True).fit(Counter, 64, verbose=0)
    with pytest.raises(tfrl.InputError, match=r"Pass batch.state"):
        small(Careless, Counter(), memory=keras.layers.GRUCell(2)).fit(Counter, 64, verbose=0)


def test_the_logs_of_the_warm_up_are_measured_on_the_buffer_as_it_grows():
    agent = with_outputs(tfrl.DQN(Constant(), **SMALL["dqn"] | {"warmup_steps": 1000, "gamma": 0}), [0, 0], [0, 0])
    first = agent.update(tfrl.record(agent, Constant(1), 1))
    later = agent.update(tfrl.record(agent, gym.wrappers.TransformReward(Constant(1), lambda _: 3.0), 500))
    assert (first["td_error"], later["td_error"]) == pytest.approx((1, 3), abs=0.1)
    assert later["gradient_steps"] == 0


@pytest.mark.verify
def test_recurrent_dqn_learns_to_remember_and_so_does_the_classifier_that_is_distilled_from_it():
    agent = tfrl.DQN(lambda: Cue(3), seed=0, network=16, memory=keras.layers.GRUCell(16))
    agent.fit(lambda: Cue(3), 4000, verbose=0)
    assert agent.evaluate(lambda: Cue(3), 50, seed=0)["episode_return"] == 1
    played = tfrl.record(agent, lambda: Cue(3), 50, deterministic=False, seed=0)
    states = replay(agent, [played.observations], played.ends).states
    student, state = distil(agent.policy, [played.observations, *states]), None
    for step in range(4):
        actions, state = student(played.observations[step::4], state)
    np.testing.assert_array_equal(actions, played.observations[::4, 0] > 0)
