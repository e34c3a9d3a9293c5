import numpy as np
import pytest
from keras import ops
from scipy import stats

from tfrl.policies.distributions import gumbel, normal_quantiles

pytestmark = pytest.mark.backends


@pytest.mark.parametrize(("transform", "law"), [(normal_quantiles, stats.norm), (gumbel, stats.gumbel_r)])
def test_noise_is_the_quantile_function_and_finite_at_both_ends(transform, law):
    uniform = np.linspace(0, 1, 10_001, dtype="float32")
    values = np.array(transform(ops.convert_to_tensor(uniform)))
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values[1:-1], law.ppf(uniform[1:-1].astype(float)), atol=4.5e-4)
