"""Sources, output formats and the commit."""
