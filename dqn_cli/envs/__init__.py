"""Making environments, and encoding their observations, actions and masks."""
