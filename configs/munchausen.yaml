# Munchausen DQN (Vieillard et al. 2020).
preset: dqn
munchausen: true
