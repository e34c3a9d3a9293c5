"""The algorithms, one in each file, and what they share. Importing any of them registers all with Keras."""

from tfrl.agents.a2c import A2C as A2C
from tfrl.agents.agent import Agent as Agent
from tfrl.agents.bandit import Bandit as Bandit
from tfrl.agents.bc import BC as BC
from tfrl.agents.c51 import C51 as C51
from tfrl.agents.continuous import ContinuousAgent as ContinuousAgent
from tfrl.agents.dqn import DQN as DQN
from tfrl.agents.flowbc import FlowBC as FlowBC
from tfrl.agents.gail import GAIL as GAIL
from tfrl.agents.icm import ICM as ICM
from tfrl.agents.impala import IMPALA as IMPALA
from tfrl.agents.iql import IQL as IQL
from tfrl.agents.loading import load as load
from tfrl.agents.on_policy import OnPolicyAgent as OnPolicyAgent
from tfrl.agents.ppo import PPO as PPO
from tfrl.agents.pqn import PQN as PQN
from tfrl.agents.reward_model import RewardModel as RewardModel
from tfrl.agents.sac import SAC as SAC
from tfrl.agents.sb3 import from_sb3 as from_sb3
from tfrl.agents.td3 import TD3 as TD3
from tfrl.agents.td7 import TD7 as TD7
from tfrl.agents.value_based import ValueAgent as ValueAgent
from tfrl.backend.batch import Batch as Batch
from tfrl.settings import Setting as Setting
