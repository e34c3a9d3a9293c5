"""Settings that several families of algorithms declare."""

from tfrl.agents.reward_model import as_reward_model
from tfrl.core.candidates import as_key
from tfrl.core.spaces import as_keys
from tfrl.networks.blueprint import Blueprint
from tfrl.policies.gaussian import as_gaussian
from tfrl.schedules import Linear
from tfrl.settings import Setting

gaussian = Setting(None, "The `tfrl.Gaussian` of Box actions. None is the default one.", kind=as_gaussian, fixed=True)
privileged = Setting(
    None, "The keys of a Dict observation that only critics and teachers see.", kind=as_keys, fixed=True
)
candidates = Setting(
    None, "The key of the observation's entry that has a row of features for each choice.", kind=as_key, fixed=True
)
overlap = Setting(False, "Takes the next steps during each update, with the weights from before it.")
reward_model = Setting(None, "A `tfrl.RewardModel` that replaces the rewards.", kind=as_reward_model, fixed=True)
curiosity = Setting(None, "A `tfrl.ICM` that adds an intrinsic reward.", kind=as_reward_model, fixed=True)
value_network = Setting(None, "Each critic's backbone. None copies `network`.", kind=Blueprint.of, fixed=True)
critics = Setting(2, "How many critics there are. The lowest value counts.", minimum=1, fixed=True)
policy_delay = Setting(2, "How many gradient steps the critics take for each of the policy's.", minimum=1)
burn_in = Setting(8, "With memory, the steps before a sequence that only bring its state up to date.", minimum=0)
dueling = Setting(False, "Splits the values into the state's and each action's advantage.", fixed=True)
epsilon = Setting(
    Linear(1, 0.05, 10_000),
    "How often a sampled action is a random one.",
    kind=float,
    minimum=0,
    maximum=1,
    schedule=True,
    atari=Linear(1, 0.01, 250_000),
)
