"""One race to a task's target: `python suite_run.py LIBRARY TASK SEED [SETTINGS]`. It prints its result as JSON."""

import importlib
import json
import sys
import time

import gymnasium as gym
import numpy as np
from suite_tasks import TASKS

SECONDS = 120
PEER_ENVS = 8


class Race:
    """Counts the processor's time from now, and scores the greedy policy whenever that has grown by a tenth."""

    def __init__(self, task):
        self._task, self._envs = task, [task.make() for _ in range(20)]
        self._started, self._due, self._episodes = time.process_time(), 1.0, 0
        self.result = {"seconds": None, "best": -np.inf, "curve": []}

    def is_over(self, act, steps):
        """Four episodes must reach the target, and then twenty more. The time that they take does not count."""
        if (seconds := time.process_time() - self._started) < self._due:
            return False
        if (score := self._score(act, 4)) >= self._task.target and (score := self._score(act, 20)) >= self._task.target:
            self.result["seconds"] = round(seconds, 1)
        self.result["curve"].append((round(seconds, 1), steps, round(score, 2)))
        self.result |= {"steps": steps, "best": max(self.result["best"], round(score, 2))}
        self._started, self._due = time.process_time() - seconds, min(SECONDS, max(1.1 * seconds, seconds + 0.5))
        return seconds >= SECONDS or self.result["seconds"] is not None

    def _score(self, act, episodes):
        playing = {env: env.reset(seed=10**6 + self._episodes + i)[0] for i, env in enumerate(self._envs[:episodes])}
        self._episodes += episodes
        total = step = 0
        while playing:
            step += 1
            for env, action in zip([*playing], act(np.stack([*playing.values()])), strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action if action.ndim else int(action))
                total += float(reward)
                if terminated and self._task.after_failure:
                    total += self._task.after_failure * (env.spec.max_episode_steps - step)
                if terminated or truncated:
                    del playing[env]
        return total / episodes


def race_tfrl(task, seed, settings):
    import keras

    import tfrl

    algorithm = getattr(tfrl, settings.pop("algorithm", task.algorithm))
    race, num_envs = Race(task), settings.pop("num_envs", None)
    agent = algorithm(task.make, seed=seed, **settings)

    def watch(batch, logs):
        agent.stop_training = race.is_over(agent.predict, agent.env_steps)

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=watch)]
    agent.fit(task.make, task.steps, num_envs=num_envs, callbacks=callbacks, verbose=0)
    return race.result


def race_peer(library, task, seed):
    """PPO gets eight envs and `VecNormalize`, as its manual advises. SAC is as its constructor makes it."""
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    algorithm, is_ppo = getattr(importlib.import_module(library), task.algorithm), task.algorithm == "PPO"
    race = Race(task)
    envs = make_vec_env(task.make, PEER_ENVS if is_ppo else 1, seed)
    if is_ppo:
        envs = VecNormalize(envs, norm_obs=isinstance(envs.observation_space, gym.spaces.Box))
    agent = algorithm("MlpPolicy", envs, seed=seed)

    def act(observations):
        return agent.predict(envs.normalize_obs(observations) if is_ppo else observations, deterministic=True)[0]

    class Watch(BaseCallback):
        has_learned = False

        def _on_rollout_start(self):
            self.has_learned = True

        def _on_step(self):
            is_new, self.has_learned = self.has_learned, False
            return not (is_new and race.is_over(act, agent.num_timesteps))

    agent.learn(10**9, callback=Watch())
    return race.result


if __name__ == "__main__":
    library, name, seed, *settings = sys.argv[1:]
    if library == "tfrl":
        result = race_tfrl(TASKS[name], int(seed), json.loads(settings[0]) if settings else {})
    else:
        result = race_peer(library, TASKS[name], int(seed))
    print(json.dumps({"library": library, "task": name, "seed": int(seed), **result}))
