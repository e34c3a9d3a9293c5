"""Making layers whose first weights follow a seed."""

import contextlib
import random
from collections.abc import Iterator


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Seeds the layers made in the block. Keras draws from Python's generator, which is put back afterwards."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)
