"""What a person sees of a run: logs, progress, metrics and the report."""
