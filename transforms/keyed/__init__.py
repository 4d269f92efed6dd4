"""Steps that bring rows with equal keys together, or put them in order."""
