"""The zip file: written whole or not at all, and read within limits."""

from __future__ import annotations

import io
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from curvemix.errors import CurvemixError, DataError, OptionError

FORMAT, VERSION = "curvemix fit", 3
MANIFEST, RECORDS = "curvemix.json", "records.json"
# Parsed JSON takes about this many times the memory of its text.
_JSON_GROWTH = 10
# A manifest has a few lines.
_MOST_MANIFEST = 2**16
# What zipfile, json, NumPy and pandas raise on bytes that are not what they should be.
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ArithmeticError),
    *(ValueError, TypeError, LookupError, AttributeError),
)


class Reader:
    """The members of an open file."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive

    def read(self, name: str) -> bytes:
        member = self.archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed by an unknown method")
        with self.archive.open(member) as file:
            # With a size, no more is inflated than was declared. The last byte checks the CRC.
            return file.read(member.file_size) + file.read(1)

    def manifest(self) -> dict[str, Any] | None:
        """None for a zip file that is not a saved fit."""
        if MANIFEST not in self.archive.namelist():
            return None
        if self.archive.getinfo(MANIFEST).file_size > _MOST_MANIFEST:
            return None
        found = json.loads(self.read(MANIFEST))
        return found if isinstance(found, dict) and found.get("format") == FORMAT else None

    def array(self, number: int) -> np.ndarray:
        file = io.BytesIO(content := self.read(f"arrays/{number:d}.npy"))
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        size = len(content) - file.tell()
        if fortran or dtype.kind not in "biufUmM" or prod(shape) * dtype.itemsize != size:
            raise ValueError(f"array {number} is not a plain array of its stated size")
        return np.frombuffer(content, dtype, offset=file.tell()).reshape(shape).copy()


@contextmanager
def reading(path: Path, max_bytes: float) -> Iterator[tuple[Reader, dict[str, Any]]]:
    """A checked file and its manifest. Whatever goes wrong in the block is put down to damage."""
    name = repr(str(path))
    if not path.is_file():
        raise DataError(f"There is no file {name}. Give the path that save() was given.")
    foreign = DataError(
        f"{name} is not a saved fit. Give a file that save() wrote; read_curves reads data.",
        code="not_a_saved_fit",
    )
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise foreign
        try:
            reader = Reader(archive := zipfile.ZipFile(file))
            if (manifest := reader.manifest()) is None:
                raise foreign
            if manifest["version"] > VERSION:
                raise DataError(
                    f"{name} has format version {manifest['version']}, and this curvemix reads "
                    f"those up to {VERSION}. Upgrade curvemix.",
                    code="newer_format",
                )
            size = sum(
                own.file_size * (_JSON_GROWTH if own.filename == RECORDS else 1)
                for own in archive.infolist()
            )
            if size > max_bytes:
                raise DataError(
                    f"{name} would unpack to {size:,} bytes, and the limit is {max_bytes:,.0f}. "
                    "If you trust it and have the memory, raise max_bytes=.",
                    code="too_large",
                )
            yield reader, manifest
        except _FAULTS as error:
            if isinstance(error, CurvemixError) and error.code:
                raise
            raise DataError(
                f"{name} is damaged ({error!s:.200}). Copy it again, or save the fit again.",
                code="damaged_file",
            ) from error


def check_target(path: Path) -> None:
    """Refuse a place that cannot be written to, or that holds anything but a saved fit."""
    name, target = repr(str(path)), path.resolve()
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)) or target.is_dir():
        raise OptionError(f"Cannot save to {name}. Name a file in a folder that can be written to.")
    if not target.exists():
        return
    if not (target.is_file() and (target.stat().st_size == 0 or _is_saved_fit(target))):
        raise OptionError(
            f"Saving would replace {name}, which is not a saved fit. Give another name, such as "
            "fit.curvemix, or delete that file."
        )
    if not os.access(target, os.W_OK):
        raise OptionError(f"{name} is read-only. Give another name, or delete that file.")


def _is_saved_fit(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return Reader(archive).manifest() is not None
    except _FAULTS:
        return False


@contextmanager
def writing(path: Path) -> Iterator[zipfile.ZipFile]:
    """An archive that takes the place of `path` only if the block succeeds."""
    target = path.resolve()
    scratch = target.with_name(f".curvemix-{secrets.token_hex(8)}")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            # Floating-point numbers hardly compress, so more effort would only cost time.
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                yield archive
            file.flush()
            os.fsync(file.fileno())
        check_target(path)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_array(archive: zipfile.ZipFile, number: int, array: np.ndarray) -> None:
    large = array.nbytes > zipfile.ZIP64_LIMIT / 2
    with archive.open(f"arrays/{number}.npy", "w", force_zip64=large) as file:
        np.lib.format.write_array(file, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
