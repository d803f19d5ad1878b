"""A run that has only logged episodes, and picks its best policy on some that it holds out."""
