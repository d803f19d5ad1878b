# C51 (Bellemare et al. 2017).
preset: dqn
head: categorical
atoms: 51
