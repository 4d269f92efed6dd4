"""Imports of the libraries that are installed only with an extra."""

import importlib
from typing import Any

from raypipe.errors import MissingExtraError


def require(module: str, extra: str, what: str) -> Any:
    """The module, which `what` needs and the extra of that name installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # The name raypipe on PyPI belongs to another project, so it must not be suggested.
        raise MissingExtraError(
            f"{what} needs raypipe's {extra!r} extra, because {module} cannot be imported "
            f'({error}). Run `pip install ".[{extra}]"` in your clone of raypipe, '
            "on every machine that runs the job."
        ) from error
