"""A PettingZoo env, with who learns in it, who plays the others, and what each of them sees."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.core import InputError, Nest, Spaces, suggest
from tfrl.core.action_mask import KEY as MASK
from tfrl.core.action_mask import mask_size
from tfrl.core.space import read_space

OWN, IDENTITY, STATE = "observation", "agent_id", "state"
"""The keys of a Dict observation: the agent's own, and two of those that can be added to it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Team:
    """What `tfrl.envs.team` returns. It has those members of a Gymnasium env that tfrl reads.

    Attributes:
        agents: Those that share the policy, in the order of their identities.
        others: The actor or controller of each other agent.
        entries: The keys that are added to each observation, whatever the policy.
        limit: After how many steps every agent is truncated.
        watch: Called after each reset and step.
    """

    env: Any
    agents: Sequence[Any]
    others: Mapping[Any, Any] = dataclasses.field(default_factory=dict)
    samples_others: bool = False
    entries: frozenset[str] = frozenset()
    limit: int | None = None
    watch: Callable[[], None] = lambda: None

    spec = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("close", "metadata", "render", "render_mode", "unwrapped"):
            raise AttributeError(f"A team has no attribute {name!r}. The PettingZoo env is its `env`.")
        return getattr(self.env, name, {} if name == "metadata" else None)


def is_multi_agent(env: object) -> bool:
    """Whether an env is a team or a `ParallelEnv`, and refuses a turn-based one. PettingZoo need not be installed."""
    kinds = {cls.__name__ for cls in type(env).__mro__ if cls.__module__.startswith("pettingzoo.")}
    if "AECEnv" in kinds:
        raise InputError(
            "The env is turn-based, a PettingZoo AECEnv, but tfrl needs a ParallelEnv, in which the agents act at "
            "once. Make it with parallel_env(), or with pettingzoo.utils.aec_to_parallel. For a board game, write a "
            "gymnasium.Env whose step also plays the opponent's move."
        )
    return isinstance(env, Team) or "ParallelEnv" in kinds


def as_team(env: Any, **changes: Any) -> Team:
    """Returns a team with some fields changed. In a `ParallelEnv` that is not a team yet, all agents learn."""
    if isinstance(env, Team):
        return dataclasses.replace(env, **changes)
    if not getattr(env, "possible_agents", None):
        raise InputError("The env has no possible_agents. List there every agent that may ever appear.")
    return Team(**{"env": env, "agents": list(env.possible_agents), **changes})


def with_roles(team: Team, agents: Any, others: Any) -> Team:
    """Checks `agents` and `others` as `tfrl.envs.team` takes them, and returns the team with those roles."""
    everyone, named = list(team.env.possible_agents), dict(others) if isinstance(others, Mapping) else {}
    if agents is None:
        agents = [name for name in everyone if name not in named]
    agents = list(dict.fromkeys([agents] if isinstance(agents, str | int) else agents))
    for name in (name for name in [*agents, *named] if name not in everyone):
        raise InputError(f"The env has no agent {name!r}. {suggest(str(name), map(str, everyone))}")
    rest = [name for name in everyone if name not in agents]
    if not agents or named.keys() & agents or (others is not None and not rest):
        raise InputError(
            f"The agents that learn are {agents}, of {everyone}. Name at least one, and give others for the rest only."
        )
    players = {name: named.get(name) if isinstance(others, Mapping) else others for name in rest}
    for name, player in players.items():
        if not (hasattr(player, "act") and hasattr(player, "reset")):
            raise InputError(
                f"{name!r} does not learn, and its actor is {player!r}. Give others=, or --others at the command line: "
                "an agent, an export from tfrl.runtime.load, or any object with `act` and `reset`."
            )
    return dataclasses.replace(team, agents=agents, others=players)


class View:
    """How one policy sees some agents, which must have the same spaces.

    Args:
        wanted: The keys of the policy's Dict observation. Those that the env lacks and tfrl can supply are added.
    """

    def __init__(self, env: Any, agents: Sequence[Any], wanted: Collection[Any]) -> None:
        own, actions, self.agents = env.observation_space(agents[0]), env.action_space(agents[0]), agents
        first = Spaces(own, actions)
        for name in agents[1:]:
            if (spaces := Spaces(env.observation_space(name), env.action_space(name))) != first:
                raise InputError(
                    f"{agents[0]!r} has {first} and {name!r} has {spaces}, so they cannot share a policy. Name those "
                    "that learn, and an actor for the others: tfrl.envs.team(env, agents, others=...), or --agents "
                    "and --others at the command line."
                )
        entries = dict(own.spaces) if isinstance(own, gym.spaces.Dict) else {}
        self._added = {
            key: self._space_of(key, env, actions)
            for key in (IDENTITY, STATE, MASK)
            if key in wanted and key not in entries
        }
        self._wraps = not entries and bool(self._added or OWN in wanted)
        if self._added or self._wraps:
            own = gym.spaces.Dict((entries or {OWN: own}) | self._added)
        self.spaces, self.needs_state = Spaces(own, actions), STATE in self._added
        self._identities = {name: index for index, name in enumerate(agents)}

    def observation(self, name: Any, own: Nest, info: Mapping[str, Any], state: Any, *, is_final: bool = False) -> Nest:
        """Returns what the policy sees of an agent, from the observation and the info that the env gave for it."""
        if not (self._added or self._wraps):
            return own
        found = {IDENTITY: self._identities[name], STATE: state}
        if MASK in self._added:
            if MASK not in info and not is_final:
                raise InputError(
                    f"The info of {name!r} has no {MASK!r}. Give it at every step, or train without a mask."
                )
            found[MASK] = np.hstack(info.get(MASK, np.ones(self._added[MASK].shape or ())))
        return ({OWN: own} if self._wraps else dict(own)) | {key: found[key] for key in self._added}

    def _space_of(self, key: str, env: Any, actions: gym.Space) -> gym.Space:
        if key == IDENTITY:
            return gym.spaces.Discrete(len(self.agents))
        if key == STATE:
            if not hasattr(env, "state_space"):
                raise InputError(f"For a critic to see {STATE!r}, the env needs state() and its state_space. Add both.")
            return env.state_space
        return gym.spaces.MultiBinary(mask_size(read_space("action", actions)))
