"""Steps that pick rows or send them on, whatever they hold."""
