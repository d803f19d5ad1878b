"""Our one binary format: a safetensors file whose header says what it is, in which version."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from dqn_cli.errors import InputError, RunError
from dqn_cli.files import replacing

VERSION = 1
PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def save(path: Path, kind: str, arrays: dict[str, np.ndarray], about: Any = None) -> None:
    header = {
        "format": f"dqn-{kind}",
        "version": str(VERSION),
        "about": msgspec.json.encode(about).decode(),
    }
    # safetensors would write an array in any other order scrambled, without complaint.
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    try:
        with replacing(path) as temporary:
            safetensors.numpy.save_file(arrays, temporary, header)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"Cannot write {path}: {error}. What was saved before is whole.") from error


def load(path: Path, kind: str, about_type: Any = Any) -> tuple[dict[str, np.ndarray], Any]:
    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
            if header.get("format") != f"dqn-{kind}":
                raise InputError(f"{path} is not a dqn {kind} file.")
            if int(header["version"]) > VERSION:
                raise InputError(
                    f"{path} is in format version {int(header['version'])}, newer than this dqn "
                    f"reads ({VERSION}). Upgrade dqn."
                )
            about = msgspec.json.decode(header["about"], type=about_type)
            return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        safetensors.SafetensorError,
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        with path.open("rb") as start:
            if start.read(4).startswith(PICKLE_STARTS):
                raise InputError(
                    f"{path} looks like a pickle, which dqn never opens. Give a .safetensors file that dqn train wrote."
                ) from None
        raise InputError(
            f"{path} is cut off, damaged or not a dqn {kind} file ({error})."
        ) from None
