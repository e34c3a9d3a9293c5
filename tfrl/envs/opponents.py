"""Playing the agents of a PettingZoo env that do not learn."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.core import InputError
from tfrl.envs.teams import Team, View


class Opponents:
    """Those of one env. Each agent has a memory of its own, also where several share an actor."""

    def __init__(self, team: Team) -> None:
        self._team, self._groups, self._controllers = team, [], dict[Any, Any]()
        for player in {id(each): each for each in team.others.values()}.values():
            agents = [name for name, each in team.others.items() if each is player]
            if not hasattr(player, "act_batch"):
                self._controllers |= {name: copy.deepcopy(player) for name in agents}
                continue
            view = View(team.env, agents, player.spaces.observation.entries)
            try:
                player.spaces.extended_to(view.spaces).check_env(view.spaces)
            except InputError as error:
                raise InputError(f"The actor for {agents} cannot play them. {error}") from None
            self._groups.append((player, view))
        self.needs_state = any(view.needs_state for _, view in self._groups)
        self._random = np.random.default_rng()
        self._states: dict[Any, np.ndarray] = {}

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])

    def join(self, name: Any) -> None:
        """Called before an agent's first step."""
        self._states.pop(name, None)
        if name in self._controllers:
            self._controllers[name].reset()

    def actions(self, present: Mapping[Any, Any], infos: Mapping[Any, Any], state: Any) -> dict[Any, Any]:
        """`present` has the observation of each agent that must act."""
        actions = {name: each.act(present[name]) for name, each in self._controllers.items() if name in present}
        for actor, view in self._groups:
            if agents := [name for name in view.agents if name in present]:
                seen = [view.observation(name, present[name], infos.get(name, {}), state) for name in agents]
                actions |= zip(agents, self._act(actor, agents, seen), strict=True)
        return actions

    def _act(self, actor: Any, agents: Sequence[Any], seen: list[Any]) -> list[Any]:
        space, zeros = actor.spaces.observation, np.zeros(actor.state_size, "float32")
        states = np.array([self._states.get(name, zeros) for name in agents]) if actor.state_size else None
        chosen, states = actor.act_batch(
            space.unflatten(space.columns(seen)), states, deterministic=not self._team.samples_others, seed=self._random
        )
        if states is not None:
            self._states |= zip(agents, states, strict=True)
        return actor.spaces.action.rows(actor.spaces.action.flatten(chosen))
