"""A run's metrics, failure budgets and failure log."""
