"""Keras's optimizers and their options do in an agent what they do in Keras."""

import keras
import numpy as np
import pytest
from keras import optimizers

import tfrl
from tests.probes import Aim, Counter
from tests.roster import assert_same, differ, forget_replay, small, state_of

pytestmark = pytest.mark.backends
ON_JAX = keras.backend.backend() == "jax"


def learned(model):
    return [np.array(weight.numpy()) for weight in model.trainable_weights]


def assert_close(first, second, **tolerances):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, **tolerances)


def trained(algorithm, optimizer, steps=128, callbacks=(), **settings):
    agent = small(algorithm, Aim(), network=4, **settings)
    agent.compile(optimizer)
    agent.fit(Aim, steps, num_envs=2, epochs=2, callbacks=callbacks, verbose=0)
    return agent


def by_layer():
    rates = optimizers.OptimizerMap(optimizers.Adam(1e-2), {".*bias": optimizers.SGD(1e-2)})
    return optimizers.MultiOptimizer(rates)


CLASSES = "SGD RMSprop AdamW Adadelta Adagrad Adamax Adafactor Nadam Ftrl Lion Lamb Muon ScheduleFreeAdamW".split()  # noqa: SIM905
EVERY = {name: getattr(optimizers, name) for name in CLASSES} | {
    "ema": lambda: optimizers.Adam(use_ema=True, ema_overwrite_frequency=3),
    "accumulation": lambda: optimizers.Adam(gradient_accumulation_steps=3),
    "clipping": lambda: optimizers.Adam(global_clipnorm=0.1, amsgrad=True, weight_decay=0.1),
    "fixed loss scale": lambda: optimizers.Adam(loss_scale_factor=128),
    "dynamic loss scale": lambda: optimizers.LossScaleOptimizer(optimizers.Adam(), dynamic_growth_steps=3),
    "schedule": lambda: optimizers.Adam(optimizers.schedules.CosineDecay(1e-2, 100)),
    "multi": by_layer,
}


def agents_for(name):
    """SAC steps copies of its optimizer, and PPO the one itself. The options meet both, and the classes take turns."""
    if name in CLASSES:
        return [("ppo", "sac")[CLASSES.index(name) % 2]]
    return [] if ON_JAX and name == "dynamic loss scale" else ["ppo", "sac"]


@pytest.mark.verify
@pytest.mark.parametrize(("name", "algorithm"), [(name, each) for name in EVERY for each in agents_for(name)])
def test_it_learns_and_a_loaded_agent_goes_on_alike(name, algorithm, tmp_path):
    agent = trained(algorithm, EVERY[name]())
    assert differ(learned(agent.policy), learned(small(algorithm, Aim(), network=4).policy))
    agent.save(tmp_path / "agent.keras")
    forget_replay(agent)
    both = agent, tfrl.load(tmp_path / "agent.keras")
    for each in both:
        each.fit(Aim, 128, num_envs=2, verbose=0)
    assert_same(*map(state_of, both))
    assert all(np.isfinite(weight).all() for weight in agent.get_weights())


@pytest.mark.filterwarnings("ignore:Nothing will be learned")
@pytest.mark.parametrize("swaps", [False, True])
def test_weights_are_untouched_until_there_is_an_average(swaps):
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] * swaps
    agent = trained("td3", optimizers.Adam(use_ema=True), callbacks=callbacks, warmup_steps=1000)
    assert_same(learned(agent), learned(small("td3", Aim(), network=4)))


def test_validation_sees_the_averages_and_fit_ends_on_them():
    """With a momentum of 1 the average stays at the weights after the first step."""
    seen = {"validated": [], "trained": []}
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen["trained"].append(learned(agent)))
    watch.on_test_begin = lambda logs=None: seen["validated"].append(learned(agent))
    agent = small("sac", Aim(), network=4, normalized_critic=False)
    agent.compile(optimizers.Adam(1e-2, use_ema=True, ema_momentum=1.0))
    agent.fit(Aim, 128, epochs=2, validation_env=Aim, callbacks=[keras.callbacks.SwapEMAWeights(), watch], verbose=0)
    for averages in seen["validated"]:
        assert_close(averages, learned(agent), atol=1e-6)
    assert abs(seen["trained"][1][-2] - learned(agent)[-2]).max() > 1e-2


@pytest.mark.skipif(not ON_JAX, reason="It works on TensorFlow.")
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_jax_refuses_a_loss_scale_by_name(algorithm):
    with pytest.raises(tfrl.InputError, match=r"A LossScaleOptimizer .* inner_optimizer"):
        trained(algorithm, EVERY["dynamic loss scale"]())


@pytest.mark.verify
@pytest.mark.skipif(ON_JAX, reason="JAX refuses it.")
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_loss_scale_changes_nothing_however_large_it_has_grown(algorithm):
    settings = {"max_grad_norm": 0.5}
    scaled = trained(algorithm, optimizers.LossScaleOptimizer(optimizers.SGD(0.1), initial_scale=2.0**80), **settings)
    assert_close(learned(scaled), learned(trained(algorithm, optimizers.SGD(0.1), **settings)), atol=1e-4)


def test_what_is_excluded_from_weight_decay_stays_so_in_every_part_and_in_a_file(tmp_path):
    optimizer = optimizers.SGD(0.1, weight_decay=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    agent = small("td3", Aim(), network=4)
    agent.compile(optimizer)
    agent.save(tmp_path / "agent.keras")
    for each in agent, tfrl.load(tmp_path / "agent.keras"):
        kernel, bias = variables = each.critic.heads[0].weights
        bias.assign([1.0])
        before = kernel.numpy().copy()
        each.minimize(lambda kernel=kernel: 0 * keras.ops.sum(kernel), variables)
        assert_close([kernel.numpy(), bias.numpy()], [0.9 * before, [1]], rtol=1e-6)


def test_the_rate_in_use_is_logged_and_keras_schedules_count_gradient_steps():
    schedule = optimizers.schedules.CosineDecay(1e-2, 64)
    with pytest.raises(tfrl.InputError, match=r"tfrl\.schedules.*agent\.compile"):
        small("ppo", Counter(), learning_rate=schedule)
    agent = small("ppo", Counter(), batch_size=64)
    agent.compile(optimizers.Adam(schedule))
    history = agent.fit(Counter, 512, verbose=0).history
    assert history["learning_rate"] == pytest.approx([float(schedule(16)), float(schedule(32))])


@pytest.mark.parametrize("policy", ["mixed_float16", "float16", "bfloat16"])
def test_a_precision_that_cannot_learn_is_refused_at_construction(policy):
    keras.config.set_dtype_policy(policy)
    try:
        with pytest.raises(tfrl.InputError, match=f"dtype policy is '{policy}'.*mixed_bfloat16"):
            small("ppo", Counter())
    finally:
        keras.config.set_dtype_policy("float32")


def test_a_multi_optimizer_refuses_frozen_layers_by_name():
    agent = small("dqn", Counter())
    agent.policy.torso.trainable = False
    agent.compile(by_layer())
    with pytest.raises(tfrl.InputError, match="MultiOptimizer must step all its variables"):
        agent.fit(Counter, 64, verbose=0)
