"""The names that other programs give to the fields of episodes, as the arrays of an `.npz` file or as columns."""

from collections.abc import Sequence

import numpy as np

SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "costs": ("cost", "costs"),
    "probabilities": ("probability", "action_probability", "action_prob", "action_probs", "propensity", "pscore"),
    "log_probs": ("log_probs", "log_prob", "action_log_prob", "action_log_probs"),
    "terminations": ("terminated", "terminations", "terminals", "terminal", "termination"),
    "truncations": ("truncated", "truncations", "timeouts", "timeout", "truncation"),
    "final_observations": ("final_observations",),
    "next_observations": ("next_observations", "next_obs", "next_states"),
    "dones": ("done", "dones"),
    "episode_starts": ("episode_starts", "episode_start"),
    "episodes": ("episode", "episode_id", "episode_ids", "episode_index"),
}
FLAGS = "terminations", "truncations", "dones", "episode_starts"


def named(field: str, names: Sequence[str]) -> list[int]:
    """Returns the places of a field's spellings among the names, the usual spelling first."""
    plain = [_letters(name) for name in names]
    return [place for each in SPELLINGS[field] for place, name in enumerate(plain) if name == _letters(each)]


def ends(flags: dict[str, np.ndarray], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the terminations and the truncations, from those of `FLAGS` that a source has."""
    terminations, truncations, dones, starts = (flags.get(field, np.zeros(steps, bool)) for field in FLAGS)
    if "terminations" not in flags:
        terminations = dones & ~truncations
    return terminations, truncations | ((dones | np.append(starts[1:], False)) & ~terminations)


def outcomes(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray | None]:
    """Returns the rewards and the log-probabilities, from a source's own or from its costs and probabilities."""
    rewards, log_probs = fields.get("rewards"), fields.get("log_probs")
    if "costs" in fields:
        rewards = (0.0 if rewards is None else rewards) - fields["costs"]
    if "probabilities" in fields:
        log_probs = np.log(np.where(fields["probabilities"] > 0, fields["probabilities"], np.nan))
    return {"rewards": rewards, "log_probs": log_probs}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
