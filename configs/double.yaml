# Double DQN (van Hasselt et al. 2016).
preset: dqn
double: true
