"""Reading a pipeline's YAML."""

from typing import Any

import yaml

from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError


class _Loader(yaml.SafeLoader):
    """YAML would let a repeated key replace the first in silence, and a node would be lost."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_pipeline(path: PathLike) -> Any:
    try:
        with open(path, "rb") as file:
            return yaml.load(file, _Loader)
    except OSError as error:
        raise GraphError(f"{path} cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise GraphError(f"{path} is nested too deeply.") from None
    except yaml.YAMLError as error:
        raise GraphError(f"{path} is not valid YAML (in UTF-8 or UTF-16): {error}") from None
