"""Use a trained policy: act with it, and measure it."""
