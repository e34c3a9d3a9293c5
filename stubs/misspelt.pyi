# mypy reports this comment as unused if it ever stops checking the attributes of agents.
from tfrl import PPO

gamma: float = PPO.gama  # type: ignore[attr-defined]
