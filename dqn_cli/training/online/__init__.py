"""A run that steps an environment, and picks its best policy by playing."""
