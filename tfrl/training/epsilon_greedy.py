"""What the agents that act on the values of discrete actions share, whatever they learn from."""

from tfrl.internal import internal
from tfrl.policies import ValuePolicy
from tfrl.schedules import Linear
from tfrl.settings import Setting


class EpsilonGreedy:
    """Keeps the policy's epsilon on its schedule, and logs it. It goes before `Agent` among the bases of a class."""

    policy: ValuePolicy

    epsilon = Setting(
        Linear(1, 0.05, 10_000),
        "How often a sampled action is a random one.",
        kind=float,
        minimum=0,
        maximum=1,
        schedule=True,
        atari=Linear(1, 0.01, 250_000),
    )
    dueling = Setting(False, "Splits the values into the state's and each action's advantage.", fixed=True)

    @internal
    def follow_settings(self) -> None:
        self.policy.set_epsilon(self.epsilon)

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        return {**logs, "epsilon": self.policy.epsilon}
