import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from tfrl.ops import chosen, huber, project_onto_support

pytestmark = pytest.mark.backends

SUPPORT = np.linspace(-10, 10, 51, dtype="float32")


def project(returns, probs):
    return ops.convert_to_numpy(
        project_onto_support(*(ops.array([each], "float32") for each in (returns, probs)), SUPPORT)
    )[0]


def test_a_terminal_reward_between_two_atoms_is_shared():
    np.testing.assert_allclose(project([0.2] * 51, [1 / 51] * 51), np.eye(51)[25:27].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(("value", "atom"), [(-10, 0), (0, 25), (0.4, 26), (10, 50), (-1e9, 0), (10.1, 50)])
def test_a_target_on_an_atom_or_beyond_the_support_keeps_its_mass(value, atom):
    np.testing.assert_allclose(project([value], [1]), np.eye(51)[atom], atol=1e-5)


@settings(max_examples=30)
@given(st.lists(st.floats(-15, 15) | st.sampled_from(SUPPORT.tolist()), min_size=4, max_size=4))
def test_the_projection_matches_the_papers_loop(returns):
    probs, wanted = [0.1, 0.2, 0.3, 0.4], np.zeros(52)
    for value, mass in zip(returns, probs, strict=True):
        atom, rest = divmod((np.clip(value, -10, 10) + 10) / 0.4, 1)
        wanted[int(atom) : int(atom) + 2] += mass * (1 - rest), mass * rest
    found = project(returns, probs)
    np.testing.assert_allclose(found, wanted[:51], atol=1e-5)
    assert found.sum() == pytest.approx(1, abs=1e-6)


def test_huber_and_chosen():
    assert ops.convert_to_numpy(huber(ops.array([-5.0, 1.0, 2.0]), 2.0)).tolist() == [8, 0.5, 2]
    by_action = ops.reshape(ops.arange(12.0), (2, 3, 2))
    assert ops.convert_to_numpy(chosen(by_action, ops.array([2, 0]))).tolist() == [[4, 5], [6, 7]]
