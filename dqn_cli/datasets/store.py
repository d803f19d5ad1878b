"""Find, open and create Minari's data sets. Nothing is downloaded, and no environment is made."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_cli.errors import InputError, did_you_mean, import_extra

METADATA = "metadata.json"
# What Minari and its file formats raise on a file that is not as they wrote it.
DAMAGE = OSError, ValueError, TypeError, LookupError, AssertionError, NotImplementedError


def minari() -> Any:
    import_extra("h5py", "data", "A data set")
    return import_extra("minari", "data", "A data set")


def whole_name(given: str) -> str:
    """An id as it is, and a path so that it holds from any folder."""
    path = Path(given).expanduser()
    return str(path.resolve()) if given and _data_folder(path) else given


def open_storage(name: str) -> Any:
    """Minari's access to the episodes of an id, or of a data set's folder."""
    home = minari().storage.get_dataset_path()
    if not (folder := _data_folder(Path(name).expanduser()) or _data_folder(home / name)):
        known = [x.parents[1].relative_to(home).as_posix() for x in home.glob(f"**/{METADATA}")]
        raise InputError(
            f"There is no Minari data set {name}, as a folder or in {home}."
            + (did_you_mean(name, known) or " To fetch a published one, use: minari download ID")
        )
    storage = minari().dataset.minari_storage.MinariStorage
    with refusing_damage(name):
        # Without them Minari would make the environment, and so import whatever the file names.
        if not {"observation_space", "action_space"} <= storage.read_raw_metadata(folder).keys():
            raise InputError(f"{name} does not state its spaces. Write it anew, with both.")
        return storage.read(folder)


@contextlib.contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:  # of another file format
        raise InputError(f"Minari cannot read {name}: {error}") from error
    except DAMAGE as error:
        raise InputError(f"The data set {name} is damaged ({error!r}). Write it anew.") from error


def refuse_id(name: str) -> None:
    """Unless a new data set can have it."""
    try:
        minari().dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        raise InputError(
            f"{name} is no Minari id. Give a name with a version, such as shop/rule-v0."
        ) from None
    if (folder := minari().storage.get_dataset_path(name)).exists():
        raise InputError(f"The data set {name} exists, in {folder}. Give another version number.")


def create(name: str, observations: gym.Space, actions: gym.Space, made_by: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about an author, an email address and so on
        return minari().create_dataset_from_buffers(
            name,
            [],
            observation_space=observations,
            action_space=actions,
            algorithm_name=made_by,
            jpeg_encoding=False,  # which would blur what the policy saw
        )


def _data_folder(path: Path) -> Path | None:
    with contextlib.suppress(OSError, ValueError):  # it is no possible path
        return next((x for x in (path / "data", path) if (x / METADATA).is_file()), None)
    return None
