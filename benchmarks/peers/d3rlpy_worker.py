"""Train d3rlpy's DiscreteCQL on arrays, and save its network at given times. Runs in its own venv.

Its settings are its defaults, with standardised observations and rewards.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import numpy as np


class TimeIsUp(Exception):
    pass


def main() -> None:
    folder, seed, began, *marks = Path(sys.argv[1]), *map(float, sys.argv[2:])
    updates = []

    def save_if_due(algorithm, epoch: int, step: int) -> None:
        if time.time() - began >= marks[len(updates)]:
            weights = [x.detach().numpy() for x in algorithm.impl.q_function[0].parameters()]
            scaler = algorithm.observation_scaler
            np.savez(folder / f"{len(updates)}.npz", scaler.mean, scaler.std + scaler.eps, *weights)
            updates.append(step)
        if len(updates) == len(marks):
            raise TimeIsUp

    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(TimeIsUp):
        import d3rlpy

        d3rlpy.seed(int(seed))
        arrays = dict(np.load(folder / "log.npz"))
        data = d3rlpy.dataset.MDPDataset(action_size=int(arrays.pop("action_size")), **arrays)
        config = d3rlpy.algos.DiscreteCQLConfig(
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(),
        )
        quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        config.create().fit(data, n_steps=10**9, callback=save_if_due, **quiet)
    print(json.dumps({"updates": updates}))


if __name__ == "__main__":
    main()
