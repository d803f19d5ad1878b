"""Logged episodes, which Minari reads and writes."""
