# The textbook algorithm (Mnih et al. 2015): every addition of the default recipe is off.
layer_norm: false
dueling: false
double: false
n_steps: 1
greedy_windows: false
normalize_observations: false
scale_values: false
average_steps: 0
max_grad_norm: 0
exploration_final_eps: 0.05
exploration_top_eps: 0
exploration_hold: 1
exploration_waits: false
read_actions: joint
read_observations: plain
center_values: false
