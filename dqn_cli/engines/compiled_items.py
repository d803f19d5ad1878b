"""The compiled engine's shared layers for the items of a list."""

import functools

import numpy as np

from dqn_cli.engines import kernels
from dqn_cli.engines.architecture import ITEM_WIDTH, Architecture, Items
from dqn_cli.engines.base import NETWORKS, Network
from dqn_cli.engines.kernels import aligned_zeros

bind = functools.partial(kernels.bind, group="items")

ITEM_WEIGHTS = (
    "shift", "scale", "items.encode.weight", "items.encode.bias", "items.places",
    "items.score.weight", "items.output",
)  # fmt: skip


class ItemLayers:
    """They fill the fully connected layers' `inputs`, and may go on from their `outputs`."""

    def __init__(
        self,
        architecture: Architecture,
        items: Items,
        offsets: dict[str, int],
        flat: dict[str, np.ndarray],
        inputs: np.ndarray,
        outputs: np.ndarray,
        first_gradient: np.ndarray,
    ) -> None:
        """`flat` has each network's weights, and the gradient."""
        a, rows, (count, size) = architecture, len(inputs), items.columns.shape
        self._architecture, self._context = a, len(items.context)
        self._place_scale = items.place_scale
        self.numbers = aligned_zeros(rows, a.numbers)
        self.outputs = aligned_zeros(rows, a.actions, a.atoms) if items.are_actions else outputs
        starts = [offsets.get(name, 0) for name in ITEM_WEIGHTS]
        plan = np.array([count, size, a.numbers, a.atoms, *starts])
        columns, context = (
            np.ascontiguousarray(x, np.int32) for x in (items.columns, items.context)
        )
        features, scratch = aligned_zeros(rows, count, size), aligned_zeros(kernels.SCRATCH)
        codes, hidden, code_gradient = (aligned_zeros(rows, count, ITEM_WIDTH) for _ in range(3))
        given = plan, columns, context, self.numbers, features, codes, inputs, scratch
        self._encode = {n: bind("encode_items", flat[n], *given) for n in NETWORKS}
        scored = plan, codes, outputs, hidden, self.outputs
        self._score = {n: bind("score_items", flat[n], *scored, scratch) for n in NETWORKS}
        gradients = flat["gradient"], code_gradient
        self._score_backward = bind(
            "score_items_backward", flat["online"], *scored, *gradients, scratch
        )
        pooled_at = offsets["layers.0.weight"] + self._context * a.widths[0]
        self._encode_backward = bind(
            "encode_items_backward",
            flat["online"][pooled_at:][: 2 * ITEM_WIDTH * a.widths[0]],
            first_gradient,
            plan,
            features,
            codes,
            inputs,
            *gradients,
            aligned_zeros(rows, 2 * ITEM_WIDTH),
            scratch,
        )

    def encode(self, network: Network, rows: int) -> None:
        self._encode[network](rows, self._architecture.clip_inputs, self._place_scale)

    def score(self, network: Network, rows: int) -> None:
        if self._architecture.scores_items:
            self._score[network](rows)

    def score_backward(self, rows: int) -> None:
        if self._architecture.scores_items:
            self._score_backward(rows)

    def encode_backward(self, rows: int) -> None:
        self._encode_backward(rows, self._context, self._place_scale)
