"""Finding the user's own modules, and what a function reaches in them."""
