import pytest

import tfrl
from tests.roster import SMALL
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


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"gail", "impala"}))
def test_an_algorithm_is_at_most_two_classes_below_agent(name):
    """GAIL and IMPALA were released as subclasses of PPO and A2C, and stay so."""
    assert getattr(tfrl, name.upper()).__mro__.index(tfrl.Agent) <= 2
