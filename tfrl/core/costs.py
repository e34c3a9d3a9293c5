"""How the cost of a step is read from its info."""

from typing import Any, NamedTuple

from tfrl.core.errors import InputError
from tfrl.core.leaf import LARGEST_VALUE

COST_KEY = "cost"


class CostRule(NamedTuple):
    """Where in a step's info its cost is, and any limit on the mean of the episodes' sums."""

    key: str = COST_KEY
    limit: float | None = None

    @property
    def is_needed(self) -> bool:
        """Whether every step must have a cost."""
        return self.limit is not None

    def read(self, value: Any) -> float | None:
        """Returns the entry as a number. Unless it is needed, it may be absent or something else, which gives None."""
        try:
            if (
                value is not None
                and abs(cost := float(value.item() if hasattr(value, "item") else value)) < LARGEST_VALUE
            ):
                return cost
        except (TypeError, ValueError):
            pass
        if self.is_needed:
            raise self.error(value)
        return None

    def error(self, value: Any) -> InputError:
        found = "is missing" if value is None else f"is {str(value)[:80]}"
        return InputError(
            f"info[{self.key!r}] {found}, but must be the step's cost, one finite number in every step. Have the env "
            "set it, to 0 where a step costs nothing, or name another entry with cost_key."
        )
