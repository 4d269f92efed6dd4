"""What a run is called when it is given no name."""

import os
import sys


def default_name() -> str:
    """Its script or module, or its notebook and cell."""
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        variables = shell.user_ns
        # Jupyter and VS Code each tell the kernel which notebook it serves.
        paths = [variables.get(name) for name in ("__vsc_ipynb_file__", "__session__")]
        path = next(filter(None, [*paths, os.getenv("JPY_SESSION_NAME")]), "")
        kind = "notebook" if hasattr(shell, "kernel") else "ipython"
        return f"{os.path.basename(path) or kind} cell {len(variables.get('In', [''])) - 1}"
    script = os.path.basename(sys.argv[0] if sys.argv else "")
    if script == "__main__.py":
        return os.path.basename(os.path.dirname(os.path.abspath(sys.argv[0])))
    return "python" if script in ("", "-", "-c") else script
