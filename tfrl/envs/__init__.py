"""Make Gymnasium envs, and step any number of them as one."""

from tfrl.envs.observations import with_action_mask
from tfrl.envs.registry import make, team

__all__ = ["make", "team", "with_action_mask"]
