"""How a kernel reads Arrow's buffers, and fills new ones."""
