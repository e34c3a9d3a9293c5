"""The final decay, the rate that follows the KL, and the figures that tell why a run is flat."""

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Aim, Counter
from tests.roster import small
from tfrl.ops import explained_variance


class Sliding(tfrl.A2C):
    """Its gradient is constant, so Adam moves `place` by the learning rate at each step."""

    def build_networks(self):
        super().build_networks()
        self.place = self.add_weight(shape=(), initializer="zeros")

    def compute_loss(self, batch):
        return -self.place, {}


def moves(agent, **options):
    places = [float(agent.place.numpy())]
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: places.append(float(agent.place.numpy())))
    history = agent.fit(Counter(), 80, epochs=4, callbacks=[watch, *options.get("callbacks", [])], verbose=0).history
    assert np.diff(places) == pytest.approx(history["learning_rate"], rel=1e-2)
    return np.diff(places) / 2e-3


@pytest.mark.backends
def test_the_default_rate_falls_over_the_second_half_of_each_call_and_is_kept_whole(tmp_path):
    agent = Sliding(Counter(), network=2)
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    for _ in range(2):
        assert moves(agent, callbacks=[checkpoint]) == pytest.approx([1, 1, 1, 0.5], rel=1e-2)
    loaded = tfrl.load(tmp_path / "last.keras", {"Sliding": Sliding})
    assert (float(loaded.optimizer.learning_rate), loaded.rate_rules([]).decays()) == (pytest.approx(2e-3), True)
    before = float(agent.place.numpy())
    agent.update(tfrl.record(agent, Counter(), 4, deterministic=False))
    assert float(agent.place.numpy()) - before == pytest.approx(2e-3, rel=1e-2)


def test_a_plain_number_decays_like_the_default_unless_the_user_says_otherwise():
    assert moves(Sliding(Counter(), network=2, learning_rate=2e-3)) == pytest.approx([1, 1, 1, 0.5], rel=1e-2)
    assert moves(Sliding(Counter(), network=2, final_decay=False)) == pytest.approx([1] * 4, rel=1e-2)
    assert not tfrl.A2C(Counter(), learning_rate=tfrl.schedules.Linear(1e-3, 1e-4, 9)).rate_rules([]).decays()
    agent = tfrl.A2C(Counter())
    assert not agent.rate_rules([keras.callbacks.ReduceLROnPlateau()]).decays()
    agent.compile(keras.optimizers.Adam())
    assert not agent.rate_rules([]).decays()


@pytest.mark.parametrize(("rate", "factor"), [(1e-5, 1.5), (1e-2, 1 / 1.5)])
def test_the_rate_follows_the_kl_and_is_saved(rate, factor, tmp_path):
    agent = small("ppo", Aim(), learning_rate=rate, desired_kl=1e-4)
    history = agent.fit(Aim, 512, verbose=0).history
    assert history["learning_rate"] == pytest.approx([rate * factor, rate * factor**2])
    agent.save(tmp_path / "agent.keras")
    assert float(tfrl.load(tmp_path / "agent.keras").optimizer.learning_rate) == pytest.approx(rate * factor**2)


def test_two_things_cannot_set_the_rate():
    with pytest.raises(tfrl.InputError, match="learning_rate is a schedule, and desired_kl sets the rate too"):
        small("ppo", Aim(), learning_rate=tfrl.schedules.Linear(1, 0, 9), desired_kl=0.01).fit(Aim, 1)


def test_dead_units_are_counted():
    dense = keras.layers.Dense(4, "relu")
    dense.build((None, 2))
    dense.set_weights([np.ones((2, 4)), np.float32([0, -1000, -1000, -1000])])
    history = small("a2c", Counter(), network=dense, learning_rate=0).fit(Counter, 64, verbose=0).history
    assert history["dead_units"] == [0.75]
    assert history["explained_variance"][0] < 1


def test_explained_variance():
    returns = np.float32([0, 2, 4, 6])
    found = [explained_variance(values, returns) for values in (returns + 9, returns / 2, 0 * returns)]
    assert [*map(float, found), float(explained_variance(returns, 0 * returns))] == [1, 0.75, 0, 0]
