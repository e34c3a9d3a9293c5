"""Make Gymnasium envs, and step any number of them as one."""

from tfrl.envs.making import make, team
from tfrl.envs.masking import with_action_mask

__all__ = ["make", "team", "with_action_mask"]
