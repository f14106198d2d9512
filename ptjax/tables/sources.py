"""From a file or standard input to text, within a limit on how far it may expand."""

import sys
import zipfile
from pathlib import Path

import pyarrow as pa
from bs4.dammit import UnicodeDammit

from ptjax.checks import InputError

MAX_EXPANDED_BYTES = 2**30
STANDARD_INPUT = Path("-")
_COMPRESSED = (".gz", ".bz2", ".zst")
_BLOCK = 2**22


def read_text(path: Path, encoding: str | None) -> str:
    """Without a stated `encoding`: by its byte-order mark, else UTF-8, else Windows-1252."""
    data = _read_bytes(path)
    if encoding is None:
        return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot read {path} in the encoding {encoding!r}: {error}") from None


def require_small_archive(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _require_small(path, sum(member.file_size for member in archive.infolist()))


def _read_bytes(path: Path) -> bytes:
    if path == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    if path.suffix not in _COMPRESSED:
        return path.read_bytes()
    try:
        # Measured first and kept second, so that a refusal costs no memory.
        with pa.input_stream(path) as stream:
            size = 0
            while block := stream.read(_BLOCK):
                _require_small(path, size := size + len(block))
        with pa.input_stream(path) as stream:
            return stream.read(size)
    except OSError as error:
        raise InputError(f"cannot decompress {path}: {error}") from None


def _require_small(path: Path, size: int) -> None:
    if size > MAX_EXPANDED_BYTES:
        raise InputError(
            f"{path} expands to over {MAX_EXPANDED_BYTES:,} bytes, which is the limit: "
            "save it as plain CSV or as Parquet"
        )
