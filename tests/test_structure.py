import pytest

import tfrl
from tests.structure import faults

BASE = "class Base:\n    def _hook(self): self._kept = 1\n"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("def f(base): return base._kept", "uses _kept"),
        ("class Child(Base):\n    def _hook(self): pass", "uses _hook"),
        ("from base import _helper", "uses _helper"),
        ("from unittest import mock", "imports unittest.mock"),
        ("from tensorflow.python.eager import context", "imports tensorflow.python"),
        ("def f(agent: Any): pass", "types an agent as Any"),
    ],
)
def test_lint_finds_each_kind_of_fault(text, fault):
    (found,) = faults({"base.py": BASE, "other.py": text})
    assert found.startswith("other.py:")
    assert fault in found


@pytest.mark.parametrize("name", tfrl.ALGORITHMS)
def test_an_algorithm_has_few_ancestors_and_its_own_train_step(name):
    algorithm = getattr(tfrl, name)
    assert sum(base.__module__.startswith("tfrl.") for base in algorithm.__mro__[1:]) <= 6
    assert "train_step" in vars(algorithm)
