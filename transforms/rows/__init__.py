"""Steps that work on each row or batch where it is."""
