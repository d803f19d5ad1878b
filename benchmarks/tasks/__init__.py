"""Home-made environments, each with the rule that its owner would write."""
