# Dueling DQN (Wang et al. 2016), which builds on double DQN and clips its gradient.
preset: dqn
double: true
dueling: true
max_grad_norm: 10
