"""dqn export"""

from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.options import CheckpointOption, JsonFlag, NetworkOption
from dqn_cli.cli.output import say

if TYPE_CHECKING:
    from dqn_cli.export import Exported


def export(
    checkpoint: CheckpointOption,
    output: Annotated[str, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    network: NetworkOption = None,
    as_json: JsonFlag = False,
) -> "Exported":
    """Write a checkpoint as an ONNX model that takes raw observations and gives Q-values."""
    from dqn_cli.export import NEXT_MEMORY, PREVIOUS_ACTION, export

    model = export(checkpoint, output, network=network)
    say(f"Wrote {model.output}", bold=True)
    for side, ports in ("input", model.inputs), ("output", model.outputs):
        for name, port in ports.items():
            say(f"  {side:<8} {name}: {port.dtype} [{', '.join(map(str, port.shape))}]")
    say(f"  checked  ONNX Runtime differs from torch by at most {model.max_difference:.1e}")
    if NEXT_MEMORY in model.outputs:
        say(f"Feed {NEXT_MEMORY} back in. A {PREVIOUS_ACTION} of -1 begins an episode.")
    if model.masked:
        say("This task masks actions. Take the largest Q-value among the legal ones.")
    return model
