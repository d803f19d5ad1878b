"""What a run keeps on disk: its folder, checkpoints, state for resuming, and metrics."""
