# Proportional prioritised replay (Schaul et al. 2016), which builds on double DQN.
preset: dqn
double: true
prioritized: true
