import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfrl.learners.rollouts import draw_minibatches


@given(st.integers(1, 20), st.integers(1, 4), st.none() | st.integers(1, 50), st.integers(1, 9), st.integers(0, 19))
def test_each_pass_takes_every_step_in_sequences_that_follow_the_envs(steps, envs, size, length, padding):
    rows = max(1, steps - padding) if envs == 1 else steps * envs
    options = {"size": size, "length": length, "passes": 3, "random": np.random.default_rng(0)}
    drawn = draw_minibatches((steps, envs), rows, **options)
    assert drawn.rows.shape == draw_minibatches((steps, envs), steps * envs, **options).rows.shape
    assert drawn.rows.shape[1] == min(length, steps)
    for one_pass in np.split(drawn.rows[: 3 * drawn.per_pass], 3):
        assert set(one_pass.ravel()) == set(range(rows))
    later = drawn.rows[:, 1:]
    assert ((later == drawn.rows[:, :-1] + envs) | (later < envs)).all()  # The env's next step, or some env's first.
