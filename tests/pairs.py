"""A small part of a grid of test cases, in which every two values still meet.

Most faults need at most two features at once, and a whole grid grows with the product of all its axes.

    @pytest.mark.parametrize(("algorithm", "memory", "dtype"), pairs(ALGORITHMS, [None, "gru"], DTYPES))
"""

from itertools import combinations, product


def pairs(*axes, where=lambda *values: True):
    """Returns tuples of one value from each axis, among which every pair of values from two axes occurs.

    `where(*values)` says which tuples are valid. A pair that no valid tuple holds is left out. The result depends only
    on the order of the values, so every process collects the same tests. Two axes give their whole grid.
    """
    axes = [list(axis) for axis in axes]

    def values(row):
        return tuple(axis[index] for axis, index in zip(axes, row, strict=True))

    grid = product(*(range(len(axis)) for axis in axes))
    uncovered = {row: set(combinations(enumerate(row), min(2, len(axes)))) for row in grid if where(*values(row))}
    chosen = []
    while uncovered:
        chosen.append(max(uncovered, key=lambda row: len(uncovered[row])))
        covered = uncovered[chosen[-1]]
        uncovered = {row: left for row, held in uncovered.items() if (left := held - covered)}
    return [values(row) for row in sorted(chosen)]
