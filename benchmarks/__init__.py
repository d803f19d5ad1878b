"""Measure `dqn` beside Stable-Baselines3 and SBX. Run `python -m benchmarks --help`."""
