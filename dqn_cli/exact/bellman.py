"""The Bellman equations of a finite task (Sutton and Barto 2018, chapters 3 and 4).

States and actions are numbered from 0. A policy is an array of probabilities, [states, actions].
"""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

TIE = 1e-9  # values closer than this, relative to their size, are equal but for rounding
NEARLY_ONE = 1 - 1e-6


@dataclasses.dataclass(frozen=True)
class Mdp:
    moves: sparse.csr_array  # [states × actions, states]; what a row lacks of 1 ends the episode
    rewards: np.ndarray  # expected, [states, actions]
    legal: np.ndarray  # [states, actions], at least one in each state
    start: np.ndarray  # probabilities, [states]

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Q(s, a) = r(s, a) + γ Σ p(s′ | s, a) V(s′), and −∞ where the action is illegal."""
        q = self.rewards + gamma * (self.moves @ values).reshape(self.rewards.shape)
        return np.where(self.legal, q, -np.inf)

    def under(self, policy: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """The Markov chain that a policy makes: its moves and its rewards."""
        states, actions = np.nonzero(policy)
        choice = sparse.csr_array(
            (policy[states, actions], (states, states * policy.shape[1] + actions)),
            shape=(len(policy), policy.size),
        )
        return choice @ self.moves, (policy * self.rewards).sum(axis=1)

    def epsilon_greedy(self, actions: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
        """Take `actions`, or with probability ε any legal one. ε = 1 is the uniform policy."""
        policy = epsilon * self.legal / self.legal.sum(axis=1, keepdims=True)
        policy[np.arange(len(policy)), actions] += 1 - epsilon
        return policy

    def reachable(self) -> np.ndarray:
        """The states in which some policy gets to act."""
        chain, _ = self.under(self.legal.astype(float))
        return _spread(chain, self.start > 0)

    def beats(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Where `values` are the larger by more than rounding."""
        size = np.abs(np.nan_to_num(others, posinf=0, neginf=0)) + np.abs(self.rewards).max()
        return values > others + TIE * size


def policy_values(mdp: Mdp, policy: np.ndarray, gamma: float) -> np.ndarray:
    """Solve the expectation equations, (I − γP) V = r."""
    chain, rewards = mdp.under(policy)
    values, unknown = np.zeros(len(rewards)), np.ones(len(rewards), bool)
    if gamma == 1:
        # Endless loops make the system singular. They are worth 0 or ±∞, or NaN if both signs pay.
        endless = _endless(chain)
        gains, losses = (_spread(chain.T, endless & paid) for paid in (rewards > 0, rewards < 0))
        values[gains], values[losses], values[gains & losses] = np.inf, -np.inf, np.nan
        unknown = ~(endless | gains | losses)
    if unknown.any():
        system = sparse.eye_array(unknown.sum()) - gamma * chain[unknown][:, unknown]
        values[unknown] = linalg.spsolve(system.tocsc(), rewards[unknown])
    return values


def optimal_values(mdp: Mdp, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Solve the optimality equations by policy iteration: V*, and a best action in each state."""
    actions = mdp.backup(np.zeros(len(mdp.start)), 0).argmax(axis=1)
    # Undiscounted, policy iteration can stall in a loop, so it starts from a discounted optimum.
    for discount in sorted({min(gamma, NEARLY_ONE), gamma}):
        while True:
            values = policy_values(mdp, mdp.epsilon_greedy(actions), discount)
            q = mdp.backup(values, discount)
            better = mdp.beats(q.max(axis=1), values)
            if not better.any():
                break
            actions = np.where(better, q.argmax(axis=1), actions)
    return values, actions


def optimal_return(mdp: Mdp, steps: int) -> float:
    """The most that any policy can expect within `steps`, undiscounted, by backward induction."""
    values = np.zeros(len(mdp.start))
    for _ in range(steps):
        values, before = mdp.backup(values, 1).max(axis=1), values
        if np.array_equal(values, before):
            break
    return float(mdp.start @ values)


def visits(mdp: Mdp, policy: np.ndarray, steps: int) -> tuple[np.ndarray, float]:
    """How often an episode of at most `steps` acts in each state, and the chance that it is cut."""
    inflow = mdp.under(policy)[0].T.tocsr()
    present, total = mdp.start, np.zeros(len(mdp.start))
    for _ in range(steps):
        total += present
        present = inflow @ present
        if present.sum() < 1e-30:
            break
    return total, float(present.sum())


def _endless(chain: sparse.csr_array) -> np.ndarray:
    """The states of the loops that nothing leaves, not even by ending the episode."""
    _, loop = csgraph.connected_components(chain, connection="strong")
    origins, targets = chain.nonzero()
    leaky = chain.sum(axis=1) < 1 - 1e-12
    leaky[origins[loop[origins] != loop[targets]]] = True
    return ~np.isin(loop, loop[leaky])


def _spread(chain: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """The sources, and every state that they lead to."""
    if not sources.any():
        return sources
    return np.isfinite(csgraph.dijkstra(chain, indices=np.flatnonzero(sources), min_only=True))
