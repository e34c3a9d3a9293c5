import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, differ, small, state_of

pytestmark = pytest.mark.backends


class Extended(tfrl.PPO):
    """Overrides all three methods, and adds a setting, an argument, a layer and a weight."""

    pull = tfrl.Setting(1.0, "How hard the offset is pulled to 3.", minimum=0, schedule=True)
    python_calls = 0

    def __init__(self, env, note="", **settings):
        super().__init__(env, **settings)
        self.note = note

    def build_networks(self):
        super().build_networks()
        self.offset = self.add_weight(shape=(), initializer="zeros")
        self.unused = keras.layers.Dense(1)
        self.unused.build((None, 2))

    def prepare(self, rollout):
        return super().prepare(rollout).replace(threes=ops.reshape(ops.ones_like(rollout.rewards) * 3, (-1,)))

    def compute_loss(self, batch):
        loss, logs = super().compute_loss(batch)
        return loss + self.pull * ops.mean((self.offset - batch.threes) ** 2), {**logs, "offset": self.offset}

    def train_step(self, batch):
        Extended.python_calls += 1
        return {**super().train_step(batch), "rows": batch.threes.shape[0]}


def test_a_subclass_is_honoured_stays_fused_and_is_saved_whole(tmp_path):
    agent = small(Extended, Counter(), note="mine", pull=2, learning_rate=0.05, batch_size=64)
    assert_same(agent.get_weights(), small(Extended, Counter()).get_weights())
    Extended.python_calls = 0
    history = agent.fit(Counter, 4096, verbose=0).history
    assert Extended.python_calls == 1
    assert int(agent.optimizer.iterations.numpy()) == 256
    assert history["rows"] == [64] * 10
    assert history["offset"][-1] == pytest.approx(3, abs=0.1)

    agent.save(tmp_path / "agent.keras")
    with pytest.raises(tfrl.InputError, match=r"needs Extended.*custom_objects"):
        tfrl.load(tmp_path / "agent.keras")
    with pytest.raises(tfrl.InputError, match=r"saved settings do not suit PPO: .*no setting .*load_weights"):
        tfrl.load(tmp_path / "agent.keras", {"Extended": tfrl.PPO})
    loaded = tfrl.load(tmp_path / "agent.keras", {"Extended": Extended})
    assert (loaded.pull, loaded.note) == (2, "mine")
    assert_same(state_of(loaded), state_of(agent))


def test_run_eagerly_steps_through_real_numbers():
    seen = []

    class Debugged(tfrl.PPO):
        def train_step(self, batch):
            seen.append(ops.convert_to_numpy(batch.observations))
            return super().train_step(batch)

    agent = small(Debugged, Counter(), passes=2, rollout_steps=10, batch_size=4)
    agent.run_eagerly = True
    agent.fit(Counter(10), 10, verbose=0)
    assert [batch.shape for batch in seen] == [(4, 2)] * 6
    for one_pass in seen[:3], seen[3:]:
        assert set(np.concatenate(one_pass)[:, 1]) == set(range(10))


def test_minimize_changes_only_the_variables_named_and_clips_for_any_optimizer():
    class CriticOnly(tfrl.PPO):
        def train_step(self, batch):
            return self.minimize(lambda: 1000 * self.compute_loss(batch)[0], self.critic.trainable_variables)

    agent = small(CriticOnly, Counter(), passes=1, batch_size=256, max_grad_norm=0.25, normalize_observations=False)
    agent.compile(keras.optimizers.SGD(2.0))
    policy, critic = agent.policy.get_weights(), agent.critic.get_weights()
    agent.fit(Counter, 256, verbose=0)
    assert_same(agent.policy.get_weights(), policy)
    moves = [(after - before).ravel() for after, before in zip(agent.critic.get_weights(), critic, strict=True)]
    assert np.linalg.norm(np.concatenate(moves)) == pytest.approx(0.5, rel=1e-4)


def test_what_a_loss_assigns_is_kept():
    class Counting(tfrl.PPO):
        def compute_loss(self, batch):
            self.count.assign_add(1.0)
            return super().compute_loss(batch)

    agent = small(Counting, Counter(), batch_size=64)
    agent.count = agent.add_weight(shape=(), initializer="zeros", trainable=False)
    before = agent.policy.get_weights()
    agent.fit(Counter, 512, verbose=0)
    assert agent.count.numpy() == 32
    assert differ(agent.policy.get_weights(), before)


def test_a_field_of_the_wrong_length_is_named():
    class Careless(tfrl.PPO):
        def prepare(self, rollout):
            return super().prepare(rollout).replace(bonus=rollout.rewards)

    with pytest.raises(tfrl.InputError, match=r"bonus of shape \(32, 8\), but every field needs 256 rows"):
        small(Careless, Counter()).fit(Counter, 256, verbose=0)


@pytest.mark.parametrize(
    ("term", "error", "message"),
    [
        ("returns", tfrl.InputError, r"loss has shape \(256,\), but must be one number"),
        ("retruns", AttributeError, "Did you mean 'returns'"),
    ],
)
def test_a_slip_in_a_loss_is_named(term, error, message):
    class Careless(tfrl.PPO):
        def compute_loss(self, batch):
            return getattr(batch, term), {}

    with pytest.raises(error, match=message):
        small(Careless, Counter()).fit(Counter, 256, verbose=0)


@pytest.mark.parametrize("calls", [0, 1, 2])
def test_target_weights_move_once_a_minibatch_however_often_train_step_asks(calls):
    """The weights stand still and the target starts at 0, so one move at a rate of one half goes half the way."""

    class Moving(tfrl.DQN):
        def train_step(self, batch):
            for _ in range(calls):
                self.update_targets(batch)
            return {"loss": ops.sum(batch.rewards)}

    settings = {"tau": 0.5, "target_update_every": None, "warmup_steps": 0, "updates_per_step": 0.125}
    agent = small(Moving, Counter(), reward_scale=1, **settings)
    agent.run_eagerly = True
    agent.set_env_steps(8)
    kernel, *_ = weights = agent.target.get_weights()
    agent.target.set_weights([0 * each for each in weights])
    agent.update(tfrl.Episodes(np.zeros((8, 2)), np.zeros(8, int), np.ones(8), np.ones(8, bool)))
    np.testing.assert_allclose(agent.target.get_weights()[0], kernel / 2, rtol=1e-6)


def test_a_batch_of_ones_own_and_names_of_ones_own_leave_the_target_weights_waiting():
    class Rebatching(tfrl.DQN):
        reward_limit = tfrl.Setting(1.0, "The largest reward.")
        targets = dead_units = None

        def train_step(self, batch):
            fields = {name: getattr(batch, name) for name in ("observations", "actions", "next_observations")}
            rewards = ops.minimum(batch.rewards, self.reward_limit)
            return super().train_step(tfrl.Batch(**fields, rewards=rewards, discounts=batch.discounts))

    agent = small(Rebatching, Counter(), warmup_steps=0, update_every=8, target_update_every=16, updates_per_step=0.125)
    agent.run_eagerly = True
    policy, target = agent.policy.get_weights(), agent.target.get_weights()
    agent.fit(Counter(), 8, verbose=0)
    assert differ(agent.policy.get_weights()[-1:], policy[-1:])
    assert_same(agent.target.get_weights(), target)
    agent.fit(Counter(), 8, verbose=0)
    assert differ(agent.target.get_weights(), target)


def test_test_step_gives_the_figures_of_the_validation_split():
    class Tested(tfrl.BC):
        def test_step(self, batch):
            return {**super().test_step(batch), "first": batch.observations[:, 0]}

    episodes = tfrl.Episodes(np.repeat([[1.0, 0], [7, 0]], 10, 0), np.zeros(20, int), None, np.arange(20) % 10 == 9)
    agent = small(Tested, Counter())
    agent.run_eagerly = True
    assert agent.fit(episodes, 1, validation_split=0.5, verbose=0).history["val_first"] == [7]


def test_keras_methods_that_do_not_suit_an_agent_say_what_to_use(cartpole_agent):
    x, y = np.zeros((3, 4), "float32"), np.zeros(3)
    calls = {
        r"agent\.update": lambda: cartpole_agent.train_on_batch(x, y),
        r"test_on_batch.*agent\.evaluate": lambda: cartpole_agent.test_on_batch(x, y),
        r"takes a tfrl\.Batch": lambda: cartpole_agent.test_step((x, y)),
        r"not metrics.*compute_loss": lambda: cartpole_agent.compile(metrics=["accuracy"]),
    }
    for way_out, call in calls.items():
        with pytest.raises(tfrl.InputError, match=way_out):
            call()
    assert cartpole_agent.predict_on_batch(x).tolist() == cartpole_agent.predict(x).tolist()
