"""The files that `torch.save` writes, read without PyTorch and without running anything that they name.

Both formats hold a pickle whose tensors are views of numbered blocks. Since PyTorch 1.6 these are members of a zip.
Before, they followed the pickle, and PyTorch now opens such a file only by trusting it.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdet.errors import UserError

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES: dict[str, Any] = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": jnp.bfloat16, "Bool": "?"}
_TYPES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"}
_STORAGES = {f"{name}Storage": np.dtype(dtype) for name, dtype in _TYPES.items()}


def read_pth(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """The float32 arrays of the file's state dict, which may be nested in a checkpoint. Earlier `keys` win."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        saved, block = _zipped(zipfile.ZipFile(file)) if zipped else _appended(file)
        state = _find_state_dict(saved, keys)
        return {name: view.array(block(view.key)) for name, view in state.items() if isinstance(view, _View)}


def _find_state_dict(saved: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Descends through the first of `keys` that holds tensors, or else through the only entry that does."""
    wrappers = [key for key, value in saved.items() if _holds_named_tensors(value) and "optim" not in str(key)]
    if known := [key for key in keys if key in wrappers]:
        return _find_state_dict(saved[known[0]], keys)
    if len(wrappers) > 1:
        raise UserError(f"it holds several state dicts ({', '.join(map(str, wrappers))}); save the one to import alone")
    if wrappers:
        return _find_state_dict(saved[wrappers[0]], keys)
    if not _holds_named_tensors(saved):
        raise ValueError("it holds no state dict")
    return saved


def _holds_named_tensors(value: Any) -> bool:
    """Whether `value` is a dict with tensors under string keys, at any depth. An optimizer's keys are integers."""
    return isinstance(value, dict) and any(
        isinstance(key, str) and (isinstance(item, _View) or _holds_named_tensors(item)) for key, item in value.items()
    )


class _View(NamedTuple):
    key: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, as the offset is

    def array(self, block: bytes) -> np.ndarray:
        values = np.frombuffer(block, self.dtype)
        last = self.offset + sum((length - 1) * step for length, step in zip(self.shape, self.strides, strict=True))
        if min((self.offset, *self.strides)) < 0 or (all(self.shape) and last >= len(values)):
            raise ValueError("a tensor reaches outside its block")
        strides = [step * values.itemsize for step in self.strides]
        view = np.ndarray(self.shape, self.dtype, block, self.offset * values.itemsize, strides)
        return view.astype(np.float32, copy=False)


class _Ignored:
    """Stands for whatever else a file names, such as a training script's flags."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote some released weights
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda block, offset, shape, strides, *_: _View(block[0], block[1], offset, shape, strides)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return name
        return _Ignored

    def persistent_load(self, saved: tuple[Any, ...]) -> tuple[str, np.dtype]:
        _, storage, key, _, _, *part = saved
        if any(part):
            raise ValueError("a block is a view of another, as before PyTorch 0.4.1")
        return key, self.dtypes.setdefault(key, _STORAGES[storage])


def _zipped(archive: zipfile.ZipFile) -> tuple[Any, Callable[[str], bytes]]:
    folder = archive.namelist()[0].partition("/")[0]
    if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
        raise ValueError("it is big-endian")
    return _Unpickler(archive.open(f"{folder}/data.pkl")).load(), lambda key: archive.read(f"{folder}/data/{key}")


def _appended(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """Five pickles: a magic number, a version, the machine, the contents and the blocks' order. Then the blocks."""
    magic, _, _ = (_Unpickler(file).load() for _ in range(3))
    if magic != _OLD_MAGIC:
        raise ValueError("PyTorch did not write it")
    contents, blocks = _Unpickler(file), {}
    saved = contents.load()
    for key in _Unpickler(file).load():
        size = struct.unpack("<Q", file.read(8))[0] * contents.dtypes[key].itemsize
        blocks[key] = file.read(size)
        if len(blocks[key]) < size:
            raise EOFError
    return saved, blocks.__getitem__
