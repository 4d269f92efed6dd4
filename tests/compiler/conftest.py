import pytest


@pytest.fixture
def runtime_only(monkeypatch):
    """Decline where compiled code would call Python, which would hide a gap in the runtime."""
    monkeypatch.setattr(
        "raypipe.compiler.lowering.objects.call", lambda cx, *call: cx.decline("Python")
    )
