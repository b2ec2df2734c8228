"""Decompressing and decoding a text file, in blocks of whole lines."""

import io
import re
from collections.abc import Iterator
from math import inf
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile

import charset_normalizer
import fsspec

from dklab.io.options import ReadOptions
from dklab.utils.errors import InputError

__all__ = ["BLOCK_SIZE", "read_blocks"]

BLOCK_SIZE = 4_000_000  # characters; also the limit on a line's length
# In order of preference. With more candidates, a few accented letters select the wrong code page.
DETECTED_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
NON_TABLE_MEMBER = re.compile(r"(?i)\.|readme|licen[cs]e|.*\.(md|pdf)$")


def read_blocks(path: Path, options: ReadOptions) -> Iterator[str]:
    """Yield blocks in which every line, the last one too, ends with a line feed."""
    encoding = options.encoding or _detect_encoding(path, options)
    with _open_binary(path) as binary:
        try:
            file = io.TextIOWrapper(binary, encoding)
        except LookupError as error:
            raise InputError(f"Unknown text encoding {encoding!r}.") from error
        while block := file.read(BLOCK_SIZE):
            rest = file.readline(BLOCK_SIZE)
            if len(rest) == BLOCK_SIZE:
                raise InputError(f"{path} has a line of more than {BLOCK_SIZE:,} characters.")
            block = (block + rest).removeprefix("\ufeff")
            yield block if block.endswith("\n") else block + "\n"


def _detect_encoding(path: Path, options: ReadOptions) -> str:
    with _open_binary(path) as file:
        sample = file.read(BLOCK_SIZE)
    if len(sample) == BLOCK_SIZE:  # end at a character boundary
        sample = sample.rstrip(bytes(range(128, 256))) if b"\0" not in sample else sample
    # The library scores text as prose, and would rank cp1252 above valid UTF-8 with a few symbols.
    matches = charset_normalizer.from_bytes(
        sample, threshold=inf, cp_isolation=DETECTED_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError
    encoding = min((match.encoding for match in matches), key=DETECTED_ENCODINGS.index)
    if encoding == "cp1252":
        options.notes.append("The text was decoded as cp1252. (--encoding sets another encoding.)")
    return encoding


def _open_binary(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return fsspec.filesystem("file").open(str(path), "rb", compression="infer")
    with ZipFile(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir()
            and not NON_TABLE_MEMBER.match(PurePosixPath(member.filename).name)
        ]
        if len(names) != 1:
            raise InputError(f"{path} must hold one table, but holds {len(names)}: {names[:20]}.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise InputError(f"{path} cannot be read as a table: {error}") from error
