"""Hypothesis strategies for Gymnasium spaces."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

shapes = array_shapes(min_dims=0, max_dims=6, max_side=2)
FLOAT_BOUNDS = [(-1, 1), (0.1, 0.3), (0, 1000), (-0.01, 0.01), (2, 2), (-np.inf, np.inf), (0, np.inf), (-np.inf, -3)]
INTEGER_BOUNDS = {
    "bool": [(0, 1)],
    "int8": [(-128, 127), (-3, 4)],
    "uint8": [(0, 255), (1, 9)],
    "int32": [(-5, 5), (-(2**31), 2**31 - 1)],
    "uint32": [(0, 2**32 - 1)],
    "int64": [(0, 100), (2**40 + 1, 2**40 + 5), (-np.inf, np.inf)],
}


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from(["float32", "float64", "float16", *INTEGER_BOUNDS]))
    return spaces.Box(*draw(st.sampled_from(INTEGER_BOUNDS.get(dtype, FLOAT_BOUNDS))), draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(array_shapes(max_dims=3, max_side=3))
    counts, starts = (draw(arrays("int64", shape, elements=st.integers(*ends))) for ends in ((1, 5), (-3, 3)))
    return spaces.MultiDiscrete(counts, draw(st.sampled_from(["int64", "int8"])), start=starts)


images = st.sampled_from([(6, 6), (7, 5, 3), (2, 6, 6), (2, 6, 5, 3)]).map(
    lambda shape: spaces.Box(0, 255, shape, "uint8")
)
leaves = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-(10**9), 10**9)),
    multi_discretes(),
    st.builds(spaces.MultiBinary, array_shapes(max_dims=3, max_side=3)),
    images,
)
keys = st.sampled_from(["a", "A", "a b", "a_b", "a/b", "0", "", "lambda", "é", "noise", "state"])


def nested_spaces():
    return st.recursive(
        leaves,
        lambda children: st.one_of(
            st.lists(children, min_size=1, max_size=3).map(spaces.Tuple),
            st.dictionaries(keys, children, min_size=1, max_size=3).map(lambda parts: spaces.Dict(list(parts.items()))),
        ),
        max_leaves=5,
    )
