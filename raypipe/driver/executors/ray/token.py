"""The user's own Ray token, in the places that Ray documents."""

import os
from pathlib import Path


def file() -> Path:
    return Path(os.getenv("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")


def find() -> str | None:
    saved = file().read_text() if os.path.isfile(file()) else ""
    return (os.getenv("RAY_AUTH_TOKEN") or saved).strip() or None


def use_if_present() -> None:
    """Before Ray 2.61, a token is sent only in this mode. Call this before importing Ray."""
    if find():
        os.environ.setdefault("RAY_AUTH_MODE", "token")
