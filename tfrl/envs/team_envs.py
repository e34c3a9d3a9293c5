"""PettingZoo envs as a batch, in which each agent that learns is a row. An absent agent's row is not real."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Nest
from tfrl.core.action_mask import KEY as MASK
from tfrl.envs.batch import EnvBatch, Step
from tfrl.envs.teams import Team, View

_MOST_IDLE_STEPS = 100_000


class Opponents:
    """Plays the agents of one env that do not learn. Each has its own memory, also where several share an actor."""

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
        """Clears an agent's memory before its first step."""
        self._states.pop(name, None)
        if name in self._controllers:
            self._controllers[name].reset()

    def actions(self, present: Mapping[Any, Any], infos: Mapping[Any, Any], state: Any) -> dict[Any, Any]:
        """Returns the opponents' actions. `present` has the observation of each agent that must act."""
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


class _Outcome(NamedTuple):
    """The outcome of one agent's step. An agent that is absent has no observation."""

    observation: Nest | None
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    real: bool = False


class _Game:
    """One env, with its opponents.

    An agent that has ended should leave the env's `agents`. One that stays is either dead or born again, and only its
    next step tells which: a dead one is flagged again, or has no observation or no legal action.

    Attributes:
        present: The env's own observation of each agent that acts in the next step. Without any, the episode is over.
    """

    def __init__(self, team: Team, view: View, limit: int | None) -> None:
        self._team, self._view, self._opponents = team, view, Opponents(team)
        self._limit = min(filter(None, [team.limit, limit]), default=None)
        self._known = {*team.agents, *team.others}

    def reset(self, seed: int | None) -> None:
        if seed is not None:
            self._opponents.seed(seed)
        self._steps, self.present, self._dead, self._actions = 0, dict[Any, Nest](), set[Any](), dict[Any, Nest]()
        self._stayed: dict[Any, bool] = {}
        """The present agents that ended in the latest step, and whether that was a termination."""
        observations, self.infos = self._team.env.reset(seed=seed)
        if not self._team.env.agents:
            raise InputError("The env has no agents after its reset. PettingZoo takes that for the end of an episode.")
        self._note(observations, self._team.env.agents, needs_state=True)

    def step(self, chosen: Sequence[Nest]) -> list[_Outcome]:
        """Takes an action for each agent of the team, present or not. The env gets a dead one's last action again."""
        team, acted, earlier_infos = self._team, self.present, self.infos
        actions = dict(zip(team.agents, chosen, strict=True)) | self._opponents.actions(acted, self.infos, self._state)
        self._actions = {name: (actions if name in acted else self._actions)[name] for name in team.env.agents}
        observations, rewards, terminations, truncations, self.infos = team.env.step(dict(self._actions))
        self._steps += 1
        ended = {name for name in self._actions if terminations.get(name) or truncations.get(name)}

        def can_act(name: Any) -> bool:
            own, info = observations.get(name), self.infos.get(name, {})
            masks = [each[MASK] for each in (own, info) if isinstance(each, Mapping) and MASK in each]
            had_mask = MASK in earlier_infos.get(name, {})
            return name in observations and (bool(np.hstack(masks[0]).any()) if masks else not had_mask)

        listed = [] if self._steps == self._limit else list(team.env.agents)
        for name in (name for name in listed if name in self._dead and name not in ended and can_act(name)):
            raise InputError(
                f"{name!r} ended, stayed among the env's agents as if dead, and now plays again, so its episodes are "
                "unclear. PettingZoo's rule is that an agent that has ended leaves `agents`. Add it again to revive it."
            )
        still_dead = {
            name
            for name, terminated in self._stayed.items()
            if (terminations if terminated else truncations).get(name) or name not in observations
        }
        self._dead = (self._dead | still_dead | {name for name in ended & {*listed} if not can_act(name)}) & {*listed}
        real, living = acted.keys() - still_dead, [name for name in listed if name not in self._dead]
        self._stayed = {name: bool(terminations.get(name)) for name in living if name in ended}
        needs_state = not all(terminations.get(name) for name in real.intersection(team.agents))
        self._note(observations, [] if ended.issuperset(living) else living, needs_state=needs_state)

        def outcome(name: Any) -> _Outcome:
            terminated, left = terminations.get(name, False), name in ended or name not in self.present
            if name not in observations and not terminated:
                raise InputError(
                    f"{name!r} acted and was not terminated, but the env's step has no observation for it. "
                    "Return its final observation, whose value stands for the rest of its return."
                )
            seen = self._seen(name, observations.get(name, acted[name]), is_final=left)
            return _Outcome(seen, rewards.get(name, 0.0), terminated, left, True)

        return [outcome(name) if name in real else _Outcome(self.observation(name)) for name in team.agents]

    def observation(self, name: Any) -> Nest | None:
        return self._seen(name, self.present[name], is_final=False) if name in self.present else None

    def _seen(self, name: Any, own: Nest, *, is_final: bool) -> Nest:
        return self._view.observation(name, own, self.infos.get(name, {}), self._state, is_final=is_final)

    def _note(self, observations: Mapping[Any, Nest], agents: Sequence[Any], *, needs_state: bool) -> None:
        """Notes who acts next. Once all that learn have terminated, `needs_state` is false: the env may have none."""
        for name in agents:
            if name not in self._known or name not in observations:
                raise InputError(
                    f"The env's agents have {name!r}, which needs an observation, and to be in possible_agents."
                )
            if name not in self.present or name in self._stayed:
                self._opponents.join(name)
        self.present = {name: observations[name] for name in agents}
        if not (self._view.needs_state or self._opponents.needs_state):
            self._state = None
        elif agents or needs_state:
            self._state = self._read_state()
        self._team.watch()

    def _read_state(self) -> Any:
        try:
            return self._team.env.state()
        except Exception as error:
            raise InputError(
                f"The env's state() failed after step {self._steps} of an episode: {error!r}. A critic needs it until "
                "every agent has terminated, and also after a truncation. Fix the env, or leave out the state."
            ) from error


class TeamEnvs(EnvBatch):
    """A batch of teams. `wanted` are the keys of the Dict observation that the policy and its critic have."""

    def __init__(self, teams: Sequence[Team], wanted: Collection[Any], limit: int | None) -> None:
        self.agents = (first := teams[0]).agents
        if any(team.agents != first.agents for team in teams):
            raise InputError("The env function returned envs with different agents. Give all the same possible_agents.")
        view = View(first.env, first.agents, {*wanted, *first.entries})
        super().__init__(teams, view.spaces, len(teams) * len(first.agents))
        self._games, self._idle = [_Game(team, view, limit) for team in teams], 0
        space = view.spaces.observation
        # Stands for an absent agent's observation. Ones are in any mask, and allow every action.
        self._filler = space.unflatten(np.clip(np.ones_like(leaf.low), leaf.low, leaf.high) for leaf in space.leaves)

    def ended_envs(self) -> list[int]:
        return [index for index, game in enumerate(self._games) if not game.present]

    def reset_all(self) -> list[np.ndarray]:
        return self._reset(range(len(self._games)))

    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        return self._reset(self.ended_envs())

    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        chosen, width = self.env_actions.rows(actions), len(self.agents)
        outcomes = (game.step(chosen[index * width : (index + 1) * width]) for index, game in enumerate(self._games))
        observations, rewards, terminations, truncations, real = zip(
            *(row for each in outcomes for row in each), strict=True
        )
        self._idle = 0 if any(real) else self._idle + 1
        if self._idle == _MOST_IDLE_STEPS:
            raise InputError(f"None of {self.agents} has appeared in {_MOST_IDLE_STEPS:,} steps. Name agents that do.")
        outcome = self.scalars("reward", rewards, float), self.scalars("terminated", terminations, bool)
        return Step(self._stacked(observations), *outcome, list(truncations), self.no_losses, list(real))

    def info_of(self, env: int) -> dict[str, Any]:
        game, agent = divmod(env, len(self.agents))
        return dict(self._games[game].infos.get(self.agents[agent], {}))

    def label(self, env: int) -> str:
        game, agent = divmod(env, len(self.agents))
        return f"Env {game}, for {self.agents[agent]!r},"

    def _reset(self, indices: Sequence[int]) -> list[np.ndarray]:
        for index in indices:
            self._games[index].reset(self.next_seed(index))
        return self._stacked([game.observation(name) for game in self._games for name in self.agents])

    def _stacked(self, observations: Sequence[Nest | None]) -> list[np.ndarray]:
        return self.stack([self._filler if each is None else each for each in observations])
