# Rainbow (Hessel et al. 2018). Noisy layers take the place of ε-greedy.
preset: dqn
double: true
dueling: true
prioritized: true
priority_alpha: 0.5
n_steps: 3
head: categorical
atoms: 51
noisy: true
exploration_final_eps: 0
exploration_steps: 1
