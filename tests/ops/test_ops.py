import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from keras import ops

from tfrl.backend.optimizers import clip_by_global_norm
from tfrl.ops import approximate_kl, generalized_advantages, running_returns, standardize, v_trace

pytestmark = pytest.mark.backends

SHAPE = 7, 3
numbers = arrays("float32", SHAPE, elements=st.floats(-10, 10, width=32))
flags = arrays(bool, SHAPE)
shares = st.floats(0, 1)


def tensors(*values):
    return [ops.convert_to_tensor(value) for value in values]


def test_gae_keeps_separate_masks_for_the_bootstrap_and_the_trace():
    columns = np.float32([[1, 2, 3, 4, 5, 6], [0.5, 1, 1.5, 2, 2.5, 3], [1, 7, 2, 9, 3, 4]])[..., None]
    step = np.arange(1, 7)[:, None]
    advantages = generalized_advantages(*tensors(*columns, step == 4, step == 2), gamma=0.9, gae_lambda=0.8)
    assert np.ravel(advantages) == pytest.approx([6.656, 7.3, 4.74, 2, 9.952, 6.6])


@settings(max_examples=25)
@given(numbers, numbers, numbers, flags, flags, shares, shares)
def test_gae_is_the_discounted_sum_of_errors(rewards, values, nexts, terminated, truncated, gamma, gae_lambda):
    wanted = np.zeros(SHAPE)
    for start, env in np.ndindex(SHAPE):
        for t in range(start, SHAPE[0]):
            error = rewards[t, env] + (0 if terminated[t, env] else gamma * nexts[t, env]) - values[t, env]
            wanted[start, env] += (gamma * gae_lambda) ** (t - start) * error
            if terminated[t, env] or truncated[t, env]:
                break
    arguments = tensors(rewards, values, nexts, terminated, truncated)
    np.testing.assert_allclose(
        generalized_advantages(*arguments, gamma=gamma, gae_lambda=gae_lambda), wanted, atol=1e-4
    )


@settings(max_examples=15)
@given(numbers, flags, shares)
def test_running_returns_go_on_across_rollouts(rewards, ends, gamma):
    wanted, total = [], np.zeros(SHAPE[1])
    for reward, end in zip(rewards, ends, strict=True):
        wanted.append(gamma * total + reward)
        total = np.where(end, 0, wanted[-1])
    first, carried = running_returns(*tensors(rewards[:3], ends[:3], np.zeros(3, "float32")), gamma=gamma)
    second, _ = running_returns(*tensors(rewards[3:], ends[3:]), carried, gamma=gamma)
    np.testing.assert_allclose(np.concatenate([first, second]), wanted, atol=1e-4)


def test_approximate_kl_is_the_kl_over_the_old_distribution():
    samples_of_old = np.log(np.float32([0.5 / 0.75] * 3 + [0.5 / 0.25]))
    assert float(approximate_kl(*tensors(samples_of_old))) == pytest.approx(0.75 * np.log(1.5) + 0.25 * np.log(0.5))


def test_standardize():
    assert np.array(standardize(*tensors(np.float32([1, 5])))) == pytest.approx([-1, 1])
    assert np.array(standardize(*tensors(np.float32([3, 3])))).tolist() == [0, 0]


@pytest.mark.parametrize(("size", "wanted"), [(1, [0.6, 0.8]), (0.1, [0.3, 0.4]), (0, [0, 0])])
def test_clipping_only_shrinks(size, wanted):
    clipped = clip_by_global_norm(tensors(np.float32([3 * size]), np.float32([[4 * size]])), 1.0)
    assert [np.array(gradient).item() for gradient in clipped] == pytest.approx(wanted)


def test_v_trace_is_the_n_step_return_without_lag_and_the_papers_sum_with_it():
    random = np.random.default_rng(0)
    rewards, values, finals = random.normal(size=(3, 7, 1)).astype("float32")
    terminations, truncations = np.arange(7)[:, None] == 4, np.arange(7)[:, None] == 1
    lasts = [1, 1, 4, 4, 4, 6, 6]
    next_values = np.float32([finals[t] if last == t else values[t + 1] for t, last in enumerate(lasts)])
    remaining = next_values * ~terminations

    def run(weights, traces):
        arrays = map(ops.convert_to_tensor, (rewards, values, next_values, terminations, truncations))
        return map(np.array, v_trace(*arrays, weights=weights, traces=traces, gamma=0.9))

    returns, advantages = run(*np.ones((2, 7, 1), "float32"))
    n_step = [
        sum(0.9 ** (k - t) * rewards[k] for k in range(t, last + 1)) + 0.9 ** (last + 1 - t) * remaining[last]
        for t, last in enumerate(lasts)
    ]
    np.testing.assert_allclose([returns, advantages + values], [n_step] * 2, atol=1e-5)

    weights, traces = random.random((2, 7, 1), "float32")
    returns, advantages = run(weights, traces)
    errors = weights * (rewards + 0.9 * remaining - values)
    for t, last in enumerate(lasts):
        total = sum(0.9 ** (k - t) * traces[t:k].prod() * errors[k] for k in range(t, last + 1))
        following = remaining[t] if t == last else returns[t + 1]
        assert returns[t] == pytest.approx(values[t] + total, abs=1e-5)
        assert advantages[t] == pytest.approx(weights[t] * (rewards[t] + 0.9 * following - values[t]), abs=1e-5)
