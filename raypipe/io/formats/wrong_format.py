"""Moved. This goes once every import has."""

import importlib
import sys

from raypipe.io.storage.wrong_format import *  # noqa: F403

sys.modules[__name__] = importlib.import_module("raypipe.io.storage.wrong_format")
