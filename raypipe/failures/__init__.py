"""Failed rows as values, from the worker that records them to the user."""
