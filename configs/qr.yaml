# QR-DQN (Dabney et al. 2018), with the quantile Huber loss.
preset: dqn
head: quantile
atoms: 32
