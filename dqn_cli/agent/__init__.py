"""Deep Q-learning itself: acting, exploring, the replay, the TD target and its loss."""
