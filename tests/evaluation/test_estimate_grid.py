"""The intervals of `tfrl.estimate` over a grid of logs with known answers. With `-s` it prints the manual's table."""

import numpy as np
import pytest

from tests.evaluation.known_logs import TASKS, Score, scores


@pytest.mark.verify
def test_intervals_hold_and_are_given_and_of_use_wherever_the_overlap_is_good():
    found = {
        name: Score(*map(np.array, zip(*scores(task, range(100, 103)), strict=True))) for name, task in TASKS.items()
    }
    held = {name: each.holds[~np.isnan(each.width)] for name, each in found.items()}
    for name, each in found.items():
        task, width = TASKS[name], np.median(each.width[each.good])
        print(f"| {name} | {task.truth:.3g} | {len(held[name])} | {held[name].sum()} | {width * task.scale:.2g} |")
    one_step = [found[name] for name, task in TASKS.items() if task.horizon == 1]
    pairs = np.hstack([[each.error, each.self_normalized_error] for each in one_step])
    own, normalized = np.sqrt(np.square(pairs[:, ~np.isnan(pairs).any(axis=0)]).mean(axis=1))
    print(f"The error on one-step logs is {own / normalized:.2f} times that of self-normalised weights.")

    assert np.concatenate([*held.values()]).mean() >= 0.93
    assert own <= normalized
    for name, each in found.items():
        assert held[name].mean() >= 0.85, name
        assert (each.width[each.good] < 1).all(), name
