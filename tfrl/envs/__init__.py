"""Make Gymnasium envs, and step any number of them as one."""

from tfrl.envs.making import make

__all__ = ["make"]
