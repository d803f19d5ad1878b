"""Our one binary format: a safetensors file whose header says what it is, in which version."""

from pathlib import Path
from typing import Any

import google_crc32c
import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from dqn_cli import keyed_json
from dqn_cli.errors import InputError
from dqn_cli.files import replacing
from dqn_cli.storage import migrations

VERSION = 2
PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
DAMAGE = (
    safetensors.SafetensorError, KeyError, ValueError, TypeError, AttributeError, RecursionError,
)  # fmt: skip

Arrays = dict[str, np.ndarray]


def save(path: Path, kind: str, arrays: Arrays, about: Any = None) -> None:
    # safetensors would write an array in any other order scrambled, without complaint.
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = keyed_json.dumps(about, separators=(",", ":"))
    header = {
        "format": f"dqn-{kind}",
        "version": str(VERSION),
        "about": text,
        "crc32c": _checksum(text, arrays),
    }
    try:
        with replacing(path) as temporary:
            safetensors.numpy.save_file(arrays, temporary, header)
    except safetensors.SafetensorError as error:  # which is how it reports a full disk
        raise OSError(str(error).rpartition(": ")[2]) from error


def load(path: Path, kind: str, about_type: Any = Any) -> tuple[Arrays, Any]:
    try:
        with path.open("rb") as file:
            start = file.read(4)
        arrays, about = _read(path, kind)
        return arrays, msgspec.convert(about, about_type)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except DAMAGE as error:
        if start.startswith(PICKLE_STARTS):
            raise InputError(
                f"{path} looks like a pickle, which dqn never opens. "
                "Give a .safetensors file that dqn train wrote."
            ) from None
        raise InputError(
            f"{path} is cut off, damaged or not a dqn {kind} file ({str(error)[:200]})."
        ) from None


def _read(path: Path, kind: str) -> tuple[Arrays, Any]:
    with safetensors.safe_open(path, "np") as file:
        header = file.metadata() or {}
        if header.get("format") != f"dqn-{kind}":
            raise InputError(f"{path} is not a dqn {kind} file.")
        if (version := int(header["version"])) > VERSION:
            raise InputError(
                f"{path} is in format version {version}, newer than this dqn reads ({VERSION}). "
                "Upgrade dqn."
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if "crc32c" in header and header["crc32c"] != _checksum(header["about"], arrays):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, migrations.upgrade(kind, version, keyed_json.loads(header["about"]), arrays)


def _checksum(about: str, arrays: Arrays) -> str:
    crc = google_crc32c.value(about.encode())
    for name, values in sorted(arrays.items()):
        crc = google_crc32c.extend(crc, f"{name} {values.dtype} {list(values.shape)}".encode())
        crc = google_crc32c.extend(crc, values.reshape(-1))
    return f"{crc:08x}"
