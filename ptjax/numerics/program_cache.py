"""Compiled programs on disk, in a folder that only the user can write to.

An entry is a zip of XLA's executable and of JSON, whose checksums show any damage. A cache that
cannot be read or written costs only time.
"""

import hashlib
import json
import os
import sys
import zipfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxlib.xla_client import get_topology_for_devices
from platformdirs import user_cache_path

from ptjax.numerics.files import replacing

FOLDER_VARIABLE = "PTJAX_CACHE_DIR"
MOST_BYTES = 2**29
# Their code is traced, or makes the constants that are.
_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "scipy", "optax")


def load(name: str, device: Any) -> tuple[Any, Any] | None:
    """The executable of this name and its result's structure, or None to have it compiled."""
    try:
        with zipfile.ZipFile(path := _path(name, device)) as entry:
            code, structure = entry.read("executable"), json.loads(entry.read("structure"))
        if b"lapack_" in code:
            _link_lapack()
        executable = device.client.deserialize_executable(code, [device])
    except Exception:  # Damage shows as many kinds of error, and a new entry mends them all.
        return None
    with suppress(OSError):
        os.utime(path)
    return executable, structure


def save(name: str, device: Any, executable: Any, structure: Any) -> None:
    with suppress(OSError, jax.errors.JaxRuntimeError):
        path = _path(name, device)
        with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as entry:
            entry.writestr("executable", device.client.serialize_executable(executable))
            entry.writestr("structure", json.dumps(structure))
        _evict(path.parent)


def _path(name: str, device: Any) -> Path:
    stated = os.environ.get(FOLDER_VARIABLE)
    if stated == "":
        raise PermissionError("the cache is turned off")
    folder = Path(stated or user_cache_path("ptjax")).expanduser() / "programs"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # Loading an entry runs its code, so nobody else may have written it.
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others can write to {folder}")
    key = f"{_code_version()} {_hardware(device)} {os.environ.get('XLA_FLAGS')} {name}"
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()}.zip"


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago, and what killed writers left."""
    entries = []
    for path in folder.glob("*.zip"):
        with suppress(FileNotFoundError):  # Another process is evicting too.
            entries.append((path.stat().st_mtime, path.stat().st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            path.unlink(missing_ok=True)


@cache
def _code_version() -> str:
    """A digest of ptjax's source, and of the libraries' version files."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    for spec in filter(None, map(find_spec, _LIBRARIES)):
        files += sorted(Path(str(spec.origin)).parent.glob("*version.py")) or [Path(spec.origin)]
    digest = hashlib.sha256(sys.version.encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def _hardware(device: Any) -> str:
    """XLA's topology names the processor and its instruction sets, or the GPU."""
    topology = get_topology_for_devices([device]).fingerprint()
    return f"{device.client.platform_version} {device.device_kind} {device.id} {topology}"


@cache
def _link_lapack() -> None:
    """JAX links LAPACK when it first lowers a call to it. Without that, a loaded call crashes."""
    jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
