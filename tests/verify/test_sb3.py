"""The manual's way from Stable-Baselines3 to an int8 file, on policies that the library itself has trained."""

import functools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.probes import Sampled

pytestmark = pytest.mark.verify
PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"


@pytest.mark.parametrize(
    ("name", "env", "steps", "options"),
    [
        ("PPO", "Pendulum-v1", 30_000, {"gamma": 0.9, "learning_rate": 1e-3, "n_steps": 256}),
        ("A2C", "Pendulum-v1", 2000, {"use_sde": True}),
        ("SAC", "Pendulum-v1", 2000, {"policy_kwargs": {"net_arch": [32, 32]}}),
        ("TD3", "Pendulum-v1", 2000, {"policy_kwargs": {"net_arch": [32, 16]}}),
        ("DQN", "CartPole-v1", 20_000, {"learning_rate": 2e-3, "target_update_interval": 200, "train_freq": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_agent_and_its_int8_file_get_the_original_return(name, env, steps, options, tmp_path, monkeypatch):
    import stable_baselines3 as sb3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    venv = VecNormalize(DummyVecEnv([lambda: gym.make(env)] * 4), clip_obs=5, norm_reward=name in ("PPO", "A2C"))
    model = getattr(sb3, name)("MlpPolicy", venv, seed=1, **options).learn(steps)
    namespace = {"model": model, "venv": venv}
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"^```py\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        exec(block.replace("Pendulum-v1", env), namespace)

    class Original:
        def act(self, observation):
            return model.predict(venv.normalize_obs(observation), deterministic=True)[0]

        def reset(self):
            pass

    actors = Original(), namespace["agent"], tfrl.runtime.load("policy.tflite")
    original, agent, int8 = (tfrl.evaluate(actor, env, 20, seed=0)["episode_return"] for actor in actors)
    print(f"{name} on {env}: Stable-Baselines3 {original:.1f}, the agent {agent:.1f}, int8 {int8:.1f}")
    assert name != "DQN" or original > 50  # A policy that always pushes one way would agree with a wrong copy too.
    assert agent == pytest.approx(original, rel=0.01)
    assert int8 >= original - 0.1 * abs(original)


@pytest.mark.parametrize("shape", [(3,), (4, 4, 1), (3, 4, 2), (2, 6, 6), (6, 2, 5), (6, 6), (2, 5, 5, 3)])
@pytest.mark.parametrize("name", ["PPO", "SAC", "TD3"])
def test_activations_and_images_give_the_librarys_actions(name, shape):
    import stable_baselines3 as sb3
    from torch import nn

    space = gym.spaces.Box(0, 255, shape, "uint8", seed=0)
    env, observations = Sampled(space, gym.spaces.Box(-2, 3, (2,))), np.stack([space.sample() for _ in range(50)])
    kinds = [nn.LeakyReLU, functools.partial(nn.LeakyReLU, 0.3), nn.GELU, nn.Mish, nn.SELU, nn.Sigmoid, nn.ReLU6]
    for kind in [*kinds, nn.ELU, nn.SiLU] if shape == (4, 4, 1) else [nn.Tanh]:
        options = {"policy_kwargs": {"activation_fn": kind, "net_arch": [8, 8]}}
        model = getattr(sb3, name)("MlpPolicy", env, seed=0, **options, **({} if name == "PPO" else {"buffer_size": 1}))
        arrays = {key: value.numpy() for key, value in model.policy.state_dict().items()}
        agent = tfrl.from_sb3(arrays | {"activation": repr(kind())}, env)
        wanted = model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(agent.predict(observations), wanted, atol=2e-5)
