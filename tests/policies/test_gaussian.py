import itertools

import keras
import numpy as np
import pytest
from keras import ops
from scipy import integrate, stats

import tfrl
from tests.pairs import pairs
from tests.roster import tfp_seed
from tfrl import Gaussian, backend
from tfrl.networks.layers import seeded_initializers

pytestmark = pytest.mark.backends

FEATURES = np.random.default_rng(0).normal(size=(16, 5)).astype("float32")
STD_INIT, MIN_STD = 0.6, 0.05
SIZES = 1, 3, 17


def name_of(value):
    return "-".join(map(str, list(value.get_config().values())[:5])) if isinstance(value, Gaussian) else None


def grid():
    """Yields setups and sizes. A stride that shares no factor with the axes picks those of `make test`.

    `make verify` adds cases in which every two features meet, and then each covariance that has not yet been tried.
    """
    stride = 13 if keras.backend.backend() == "tensorflow" else 101  # JAX compiles each eager op.
    quick = list(itertools.product(Gaussian.legal_setups(), SIZES))[::stride]
    by_features = {features_of(setup): setup for setup in Gaussian.legal_setups()}
    axes = (dict.fromkeys(values) for values in zip(*by_features, strict=True))
    others = [(by_features[row[1:]], row[0]) for row in pairs(SIZES, *axes, where=lambda _, *row: row in by_features)]
    tried = {features_of(setup)[:-1] for setup, size in quick + others if size > 1}
    others += [(setup, 3) for setup in Gaussian.legal_setups(squash=False) if features_of(setup)[:-1] not in tried]
    yield from quick
    yield from (pytest.param(*case, marks=pytest.mark.verify) for case in others if case not in quick)


def features_of(setup):
    return (setup.covariance, setup.contextual), setup.parameterization, setup.positivity, setup.squash


def built(setup, size):
    with seeded_initializers(0):
        layer = Gaussian(**setup.get_config() | {"std_init": STD_INIT, "min_std": MIN_STD}).layer(size)
    layer.build(FEATURES.shape)
    return layer


def perturb(layer, size, seed):
    random = np.random.default_rng(seed)
    layer.set_weights([weight + random.normal(0, size, weight.shape) for weight in layer.get_weights()])


def moments(layer):
    """Returns the means, roots and covariances of the layer's outputs, in float64."""
    mean, root = (np.array(output, "float64") for output in layer(FEATURES))
    root = root if root.ndim == 3 else root[..., None] * np.eye(mean.shape[-1])
    return mean, root, root @ root.transpose(0, 2, 1)


def log_density(mean, covariance, values, squash):
    raw = np.arctanh(values.astype("float64")) if squash else values
    found = [stats.multivariate_normal(*row).logpdf(x) for x, *row in zip(raw, mean, covariance, strict=True)]
    return np.array(found) - (np.log1p(-(values.astype("float64") ** 2)).sum(-1) if squash else 0)


def closed_form_kl(mean, covariance, other_mean, other_covariance):
    gap = (other_mean - mean)[..., None]
    trace = np.trace(np.linalg.solve(other_covariance, covariance + gap @ gap.transpose(0, 2, 1)), axis1=1, axis2=2)
    return (trace - mean.shape[-1] + np.linalg.slogdet(other_covariance)[1] - np.linalg.slogdet(covariance)[1]) / 2


def varies(values):
    return bool(np.ptp(values, axis=0).max() > 1e-4)


def assert_structure(setup, covariance):
    """The covariance is as rich as `covariance` says, and varies as `contextual` says: no more and no less."""
    size = covariance.shape[-1]
    deviations = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    correlation = covariance / deviations[:, :, None] / deviations[:, None, :]
    assert varies(deviations) == (setup.contextual != "none")
    assert varies(deviations / deviations[:, :1]) == (size > 1 and setup.contextual in ("diagonal", "full"))
    assert varies(correlation) == (size > 1 and setup.contextual == "full")
    assert (abs(deviations - STD_INIT).max() > 1e-4) == (setup.covariance != "fixed")
    assert varies(deviations.T) == (size > 1 and setup.covariance in ("diagonal", "full"))
    assert (abs(correlation - np.eye(size)).max() > 1e-4) == (size > 1 and setup.covariance == "full")


@pytest.mark.parametrize(("setup", "size"), list(grid()), ids=name_of)
def test_a_setup(setup, size):
    layer, other = built(setup, size), built(setup, size)
    first_weights = layer.get_weights()
    np.testing.assert_allclose(moments(layer)[2], [STD_INIT**2 * np.eye(size)] * 16, atol=2e-6)

    perturb(layer, 0.03, seed=1)
    perturb(other, 0.03, seed=2)
    mean, root, covariance = moments(layer)
    assert_structure(setup, covariance)
    if setup.parameterization != "givens":
        assert (np.triu(root, 1) == 0).all()

    noise = np.random.default_rng(3).normal(size=mean.shape).astype("float32")
    values = np.array(layer.sample(FEATURES, noise))
    raw = mean + (root @ noise[..., None])[..., 0]
    np.testing.assert_allclose(values, np.tanh(raw) if setup.squash else raw, atol=1e-5)
    wanted_kl = closed_form_kl(mean, covariance, *moments(other)[::2])
    wanted, second = log_density(mean, covariance, values, setup.squash), other.distribution(FEATURES)
    for distribution in layer.distribution(FEATURES), setup.distribution(*layer(FEATURES)):
        np.testing.assert_allclose(distribution.log_prob(values), wanted, rtol=1e-4, atol=1e-3)
        np.testing.assert_allclose(distribution.kl_divergence(second), wanted_kl, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(distribution.mode(), np.tanh(mean) if setup.squash else mean, atol=1e-6)

    def loss():
        distribution = layer.distribution(FEATURES)
        return ops.mean(distribution.log_prob(values) + 0.1 * distribution.entropy()), {}

    for gradient in map(np.array, backend.gradients(loss, layer.weights, layer.weights)[0]):
        assert np.isfinite(gradient).all()
        assert (gradient != 0).all()

    for seed in range(3):
        layer.set_weights(first_weights)
        perturb(layer, 1.0, seed)
        _, root, covariance = moments(layer)
        assert np.isfinite(root).all()
        assert np.diagonal(covariance, axis1=1, axis2=2).min() >= 0.999 * MIN_STD**2
        if setup.parameterization == "givens" and size > 1:
            assert np.linalg.svd(root, compute_uv=False).min() > 0
        else:
            assert np.diagonal(root, axis1=1, axis2=2).min() > 0


def test_the_number_of_setups():
    def count(**filters):
        return len(set(Gaussian.legal_setups(**filters)))

    assert (count(), count(squash=False), count(parameterization="givens")) == (172, 86, 40)
    assert count(squash=False, parameterization=[None, "cholesky", "spherical"]) == 66
    assert len({(setup.covariance, setup.contextual) for setup in Gaussian.legal_setups()}) == 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian("scalar", "diagonal"), "cannot compute more than is learned"),
        (lambda: Gaussian("fixed", "scalar"), "cannot compute more than is learned"),
        (lambda: Gaussian(parameterization="givens"), "Only a full one takes that"),
        (lambda: Gaussian("fixed", positivity="abs"), "Only a learned one takes that"),
        (lambda: Gaussian("ful"), "must be one of 'fixed', 'scalar', 'diagonal', 'full'"),
        (lambda: Gaussian(std_init=1e-4), "must be above min_std"),
        (lambda: Gaussian(min_std=0), "min_std is 0"),
        (lambda: Gaussian.legal_setups(covarience="full"), "Did you mean 'covariance'"),
        (lambda: Gaussian.legal_setups(positivity="exp"), "positivity is 'exp'"),
        (lambda: Gaussian().from_sqrt(np.zeros((5, 2)), np.eye(2)), "with one axis more than the mean"),
        (lambda: Gaussian("full").distribution(np.zeros((5, 2)), np.ones((5, 2))), "Use from_sqrt"),
        (lambda: tfrl.PPO("CartPole-v1", gaussian=Gaussian()), "gaussian is for Box actions"),
        (lambda: tfrl.PPO("Pendulum-v1", gaussian="full"), "must be a tfrl.Gaussian"),
        (lambda: tfrl.PPO("Pendulum-v1", gaussian={"sqash": True}), "Did you mean 'squash'"),
    ],
)
def test_what_is_illegal_is_refused_with_its_rule(make, message):
    with pytest.raises(tfrl.InputError, match=message):
        make()


@pytest.mark.parametrize("parameterization", ["cholesky", "spherical", "givens"])
def test_a_contextual_diagonal_gives_the_marginals_exactly(parameterization):
    layer = built(Gaussian("full", "diagonal", parameterization), 4)
    perturb(layer, 0.3, seed=0)
    marginals = np.maximum(STD_INIT * np.exp(layer.context(FEATURES)), MIN_STD)
    np.testing.assert_allclose(np.sqrt(np.diagonal(moments(layer)[2], axis1=1, axis2=2)), marginals, rtol=1e-5)


def test_a_negative_diagonal_flips_its_column():
    layer = built(Gaussian("full", positivity="none"), 2)
    layer.free.assign([[-2 - STD_INIT, 3 - STD_INIT, 0.5]])
    np.testing.assert_allclose(moments(layer)[1][0], [[2, 0], [-0.5, 3]], rtol=1e-6)


@pytest.mark.parametrize("size", [2, 4, 5])
def test_givens_can_move_towards_any_covariance(size):
    layer = built(Gaussian("full", parameterization="givens"), size)
    perturb(layer, 0.5, seed=0)
    start, before = layer.free.numpy().copy(), moments(layer)[2][0]
    moves = []
    for step in np.eye(start.size):
        layer.free.assign(start + 1e-2 * step)
        moves.append((moments(layer)[2][0] - before)[np.tril_indices(size)])
    assert np.linalg.matrix_rank(moves, tol=1e-5) == start.size


def test_givens_keeps_its_density_at_wide_ratios_of_scale():
    layer = Gaussian("full", parameterization="givens", min_std=1e-6).layer(3)
    layer(FEATURES)
    layer.free.assign([[np.log(100), 0, np.log(1e-3), 0.3, -1, 2]])
    mean = np.array(layer(FEATURES)[0])
    wanted = -np.log(0.1) - 1.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(layer.distribution(FEATURES).log_prob(mean), [wanted] * 16, atol=1e-4)


def test_from_any_square_root():
    random = np.random.default_rng(0)
    mean, sqrt = random.normal(size=(4, 3)), random.normal(size=(4, 5, 3))
    np.testing.assert_allclose(Gaussian().from_sqrt(mean, sqrt).covariance(), sqrt.transpose(0, 2, 1) @ sqrt, atol=1e-5)
    squashed = Gaussian("full", squash=True).from_sqrt(mean, [1, -2, 3])
    np.testing.assert_allclose(squashed.distribution.covariance(), [np.diag([1, 4, 9])] * 4)


@pytest.mark.parametrize(("mean", "deviation"), [(0, 0.1), (0, 1), (2, 0.5), (-1, 5)])
def test_a_squashed_entropy_is_its_own_and_the_density_is_finite_at_the_bounds(mean, deviation):
    def integrand(x):
        log_slope = 2 * (np.log(2) - np.logaddexp(x, -x))
        return stats.norm.pdf(x, mean, deviation) * (log_slope - stats.norm.logpdf(x, mean, deviation))

    distribution = Gaussian(squash=True).distribution([[mean]], deviation)
    wanted = integrate.quad(integrand, mean - 9 * deviation, mean + 9 * deviation)[0]
    assert float(distribution.entropy()[0]) == pytest.approx(wanted, abs=0.01)
    assert np.isfinite(distribution.log_prob(np.float32([[1], [-1]]))).all()


@pytest.mark.parametrize("setup", [Gaussian(squash=True), Gaussian("full", "scalar", "givens")], ids=name_of)
def test_sampling_is_reparameterised(setup):
    layer = built(setup, 3)
    perturb(layer, 0.1, seed=0)

    def loss():
        return ops.mean(layer.distribution(FEATURES).sample(4, seed=tfp_seed()) ** 2), {}

    assert all(np.array(gradient).all() for gradient in backend.gradients(loss, layer.weights, layer.weights)[0])


def test_the_layer_works_in_any_model(tmp_path):
    inputs = keras.Input((5,))
    model = keras.Model(inputs, Gaussian("full", "full", "spherical").layer(3)(inputs))
    perturb(model, 0.1, seed=0)
    model.save(tmp_path / "model.keras")
    mean, scale = keras.saving.load_model(tmp_path / "model.keras")(FEATURES)
    assert (mean.shape, scale.shape) == ((16, 3), (16, 3, 3))
    np.testing.assert_array_equal(scale, model(FEATURES)[1])
