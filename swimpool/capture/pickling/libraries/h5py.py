"""An HDF5 file that is open for reading is opened again by name, as are its groups and datasets."""

import pickle
from typing import Any

from swimpool.capture.pickling import files
from swimpool.capture.pickling.libraries import Pickler, Rule
from swimpool.capture.pickling.steps import Reduction, Unkeyed
from swimpool.capture.stored import libraries as rebuild

MAX_HASHED_BYTES = 256 << 20  # a larger file counts by its size and times

_READ = "Read what is needed into an array, as in dataset[:]."


def _file(file: Any, pickler: Pickler) -> Reduction:
    if not file:
        raise pickle.PicklingError(f"this HDF5 file has been closed. {_READ}")
    if pickler.for_script or file.driver != "sec2":
        raise pickle.PicklingError(f"the HDF5 file {file.filename} cannot be sent. {_READ}")
    if file.mode != "r":
        raise pickle.PicklingError(
            f"the HDF5 file {file.filename} is open for writing, and HDF5 allows only one writer. "
            'Open it with mode "r", or have the calls return their data and write it in the script.'
        )
    path = files.path_of(file.id.get_vfd_handle(), file.filename)
    if path is None:
        raise pickle.PicklingError(f"the HDF5 file {file.filename} has been deleted. {_READ}")
    version, stamp = files.version(path), rebuild.file_stamp(path)
    if stamp[0] > MAX_HASHED_BYTES:
        return rebuild.hdf5_file, (path, stamp, None, version)
    content = files.hashed(path, version, lambda: rebuild.file_hash(path))
    return rebuild.hdf5_file, (path, Unkeyed(stamp), content)


def _member(member: Any, _: Pickler) -> Reduction:
    if not member.id.valid or member.name is None:
        raise pickle.PicklingError(f"this HDF5 object is closed, or has no name. {_READ}")
    return rebuild.hdf5_member, (member.file, member.name)


RULES = {"File": Rule(_file), "HLObject": Rule(_member)}
