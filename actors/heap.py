"""Finding objects in a worker, however its functions came by them."""

import gc
from itertools import compress
from typing import Any


def instances_of(*kinds: type) -> list[Any]:
    """Those made since the actor began: it has the collector leave out all that came before."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)}
    return list(compress(objects, map(wanted.__contains__, map(type, objects)))) if wanted else []
