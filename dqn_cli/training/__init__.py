"""The training loop, and all that surrounds it: opening a run, validating, logging and saving."""
