# A custom environment with an action mask. From the repository's root:
#   dqn train --config configs/examples/shop.yaml
env: examples/shop.py:Shop
env_args:
  demand: 10
gamma: 0.95  # an order pays off within days
steps: 30_000
