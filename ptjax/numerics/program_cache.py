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

from ptjax.checks import InputError
from ptjax.numerics.files import replacing

FOLDER_VARIABLE = "PTJAX_CACHE_DIR"
MOST_BYTES = 2**29
# Their code is traced, or makes the constants that are.
_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "scipy", "optax")


class Unavailable(Exception):
    """The cache is turned off, or there is no private folder for it."""


def private_folder(name: str) -> Path:
    if (stated := os.environ.get(FOLDER_VARIABLE)) == "":
        raise Unavailable
    try:
        folder = Path(stated or user_cache_path("ptjax")).expanduser() / name
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError) as error:
        raise Unavailable from error
    # Loading an entry runs its code, so nobody else may have written it.
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise Unavailable
    return folder


def turn_on_jaxs_own() -> None:
    """For a process that ptjax owns, whose programs are sharded or hold users' expressions."""
    if jax.config.jax_compilation_cache_dir is None:
        with suppress(Unavailable):
            jax.config.update("jax_compilation_cache_dir", str(private_folder("studies")))
            jax.config.update("jax_compilation_cache_max_size", MOST_BYTES // 4)


def path(name: str, device: Any) -> Path:
    """Where the program of this name belongs."""
    key = f"{_code_version()} {_hardware(device)} {os.environ.get('XLA_FLAGS')} {name}"
    return private_folder("programs") / f"{hashlib.sha256(key.encode()).hexdigest()}.zip"


def load(file: Path, device: Any) -> tuple[Any, Any] | None:
    """An executable and what describes its results, or None to have it compiled."""
    try:
        with zipfile.ZipFile(file) as entry:
            code, results = entry.read("executable"), json.loads(entry.read("results"))
        if b"lapack_" in code:
            _link_lapack()
        executable = device.client.deserialize_executable(code, [device])
    except Exception:  # Damage shows as many kinds of error, and a new entry mends them all.
        return None
    with suppress(OSError):
        os.utime(file)
    return executable, results


def save(file: Path, device: Any, executable: Any, results: Any) -> None:
    with suppress(OSError, InputError, jax.errors.JaxRuntimeError):
        with replacing(file) as scratch, zipfile.ZipFile(scratch, "w") as entry:
            entry.writestr("executable", device.client.serialize_executable(executable))
            entry.writestr("results", json.dumps(results))
        _evict(file.parent)


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago, and what killed writers left."""
    entries = []
    for file in folder.glob("*.zip"):
        with suppress(FileNotFoundError):  # Another process is evicting too.
            entries.append((file.stat().st_mtime, file.stat().st_size, file))
    total = 0
    for _, size, file in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            file.unlink(missing_ok=True)


@cache
def _code_version() -> str:
    """A digest of ptjax's source, and of the libraries' version files."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    for spec in filter(None, map(find_spec, _LIBRARIES)):
        first = Path(str(spec.origin))
        files += sorted(first.parent.glob("*version.py")) or [first]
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
