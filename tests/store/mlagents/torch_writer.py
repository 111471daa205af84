"""Writes files in the format of `torch.save`, without PyTorch."""

import io
import pickle
import zipfile

import numpy as np


class Raw(bytes):
    """Pickle instructions, to be written as they are."""


def tensor(key, shape, strides, *, offset=0, kind="Float"):
    storage = ("storage", Raw(f"ctorch\n{kind}Storage\n".encode()), key, "cuda:0", 0)
    arguments = (Raw(_pickled(storage, {}) + pickle.BINPERSID), offset, shape, strides, False, {})
    return Raw(b"ctorch._utils\n_rebuild_tensor_v2\n" + _pickled(arguments, {}) + pickle.REDUCE)


def entries(value):
    """The archive's contents by name. Arrays in `value` become tensors."""
    files = {}
    files["data.pkl"] = b"\x80\x02" + _pickled(value, files) + pickle.STOP
    return files


def archive(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, data in files.items():
            zipped.writestr(zipfile.ZipInfo(f"checkpoint/{name}"), data, compression)
    return buffer.getvalue()


def _pickled(value, files):
    if isinstance(value, Raw):
        return value
    if isinstance(value, np.ndarray):
        kind, dtype = ("Long", "<i8") if value.dtype.kind == "i" else ("Float", "<f4")
        key = str(len(files))
        files[f"data/{key}"] = value.astype(dtype).tobytes()
        strides = tuple(int(np.prod(value.shape[axis + 1 :])) for axis in range(value.ndim))
        return tensor(key, value.shape, strides, kind=kind)
    if isinstance(value, dict):
        items = b"".join(_pickled(part, files) for item in value.items() for part in item)
        return b"ccollections\nOrderedDict\n)R(" + items + pickle.SETITEMS
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(_pickled(part, files) for part in value) + pickle.TUPLE
    return pickle.dumps(value, protocol=2)[2:-1]
