"""Which policy is best, whether it solves the task, and whether the run has stalled."""
