"""The learner, its TD rules, exploration and replay."""
