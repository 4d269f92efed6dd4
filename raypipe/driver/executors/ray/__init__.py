"""The executor on Ray: connecting, shipping code, and pools of actors."""
