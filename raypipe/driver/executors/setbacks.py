"""When work that lost its worker, or its input, is tried again. Tasks and `map` both use it."""

from dataclasses import dataclass

from raypipe.driver.executors.base import Died

MOST_SETBACKS = 10


@dataclass(slots=True)
class Setbacks:
    """What has befallen one piece of work since it last got anywhere."""

    count: int = 0

    def may_retry_after(self, death: Died) -> bool:
        # Blameless deaths cannot go on for ever, as the node's pools shrink each time.
        self.count += not death.is_blameless
        return death.is_blameless or self.count < MOST_SETBACKS

    def may_retry_after_lost_input(self) -> bool:
        """One lost node can cost a task several tries, so these get more."""
        self.count += 1
        return self.count <= 3 * MOST_SETBACKS
