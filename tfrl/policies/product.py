"""One distribution for a Tuple or Dict of actions."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from tfrl.backend import Tensor, tfd, tfp
from tfrl.core import Nest, Space


class Product(tfd.Distribution):
    """Independent parts with the same batch shape, whose log-probabilities, entropies and divergences add.

    TFP's joint distributions have no mode, and draw samples just to learn their own structure.

    Attributes:
        parts: The distribution of each leaf, nested like the space.
    """

    def __init__(self, leaves: Sequence[Any], space: Space) -> None:
        self.leaves, self.space = tuple(leaves), space
        super().__init__(
            dtype=self._each(lambda leaf: leaf.dtype),
            reparameterization_type=self._each(lambda leaf: leaf.reparameterization_type),
            validate_args=False,
            allow_nan_stats=True,
            parameters={"leaves": leaves, "space": space},
            name="Product",
        )

    @property
    def parts(self) -> Nest:
        return self.space.unflatten(self.leaves)

    @property
    def batch_shape(self) -> Any:
        return self.leaves[0].batch_shape

    @property
    def event_shape(self) -> Nest:
        return self._each(lambda leaf: leaf.event_shape)

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        return self.leaves[0].batch_shape_tensor()

    def event_shape_tensor(self, name: str = "event_shape_tensor") -> Nest:
        return self._each(lambda leaf: leaf.event_shape_tensor())

    def sample(self, sample_shape: Any = (), seed: Any = None, name: str = "sample") -> Nest:
        seeds = iter(tfp.random.split_seed(seed, len(self.leaves)))
        return self._each(lambda leaf: leaf.sample(sample_shape, seed=next(seeds)))

    def log_prob(self, value: Nest, name: str = "log_prob") -> Tensor:
        return sum(leaf.log_prob(part) for leaf, part in zip(self.leaves, self.space.flatten(value), strict=True))

    def prob(self, value: Nest, name: str = "prob") -> Tensor:
        return ops.exp(self.log_prob(value))

    def _entropy(self) -> Tensor:
        return sum(leaf.entropy() for leaf in self.leaves)

    def _mode(self) -> Nest:
        return self._each(lambda leaf: leaf.mode())

    def _each(self, function: Callable[[Any], Any]) -> Nest:
        return self.space.unflatten(map(function, self.leaves))


@tfd.RegisterKL(Product, Product)
def _product_kl(first: Product, second: Product, name: str | None = None) -> Tensor:
    return sum(tfd.kl_divergence(*pair) for pair in zip(first.leaves, second.leaves, strict=True))
