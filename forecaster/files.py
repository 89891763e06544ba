"""Text decoding, and atomic writes."""

import codecs
import io
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from forecaster.errors import InputError

ENCODINGS = ["utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "cp1254", "cp932", "cp949", "gb18030", "big5hkscs"]
"""Among all encodings, chardet misreads files that are mostly digits."""
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def convert_to_utf8(raw: bytes, name: str, encoding: str | None = None) -> tuple[bytes, str]:
    """Convert the content of a data file to UTF-8.

    Args:
        raw: The content.
        name: The file's name in messages.
        encoding: The value of `read.encoding`. None detects it.

    Returns:
        The text without a byte order mark, and the encoding of `raw`.
    """
    if encoding in (None, "utf-8") and raw.isascii():
        return raw, "utf-8"
    if not encoding:
        import chardet

        sample = raw if raw.startswith(UTF16_BOMS) else _sample_non_ascii_cells(raw.removeprefix(codecs.BOM_UTF8))
        encoding = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)["encoding"] or "utf-8"
    try:
        return raw.decode(encoding).encode().removeprefix(codecs.BOM_UTF8), encoding
    except UnicodeError:
        message, remedy = f"this is not text in {encoding}.", "Save it as UTF-8, or set read.encoding."
        raise InputError(
            message, code="invalid_encoding", setting="read.encoding", location=name, remedy=remedy
        ) from None


def _sample_non_ascii_cells(raw: bytes) -> bytes:
    """Return the distinct non-ASCII cells: chardet reads only the start of its input, and digits mislead it."""
    file = io.BytesIO(raw)
    blocks = (block for block in iter(lambda: file.read(1 << 16) + file.readline(), b"") if not block.isascii())
    cells = re.split(rb"[\n\r\t,;]", b"".join(islice(blocks, 16)))
    return b" ".join(cell for cell in dict.fromkeys(cells) if not cell.isascii())


def decode_config(raw: bytes, name: str) -> str:
    """Return the text of the config file `name`, which is UTF-8 unless `raw` starts with a UTF-16 byte order mark."""
    try:
        return raw.decode("utf-16" if raw.startswith(UTF16_BOMS) else "utf-8-sig")
    except UnicodeError:
        raise InputError(
            "this is not UTF-8.", code="invalid_encoding", location=name, remedy="Save it as UTF-8."
        ) from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is completely written."""
    temporary = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno) if error.errno else str(error), str(path)) from error


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def validate_output_path(path: str | Path, force: bool, suffixes: tuple[str, ...] = ()) -> Path:
    """Return `path`, unless it is a directory, lacks one of `suffixes`, or exists and `force` is false."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file.", code="output_is_directory")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(
            f"{path} has the wrong suffix for this output. Use {' or '.join(filter(None, suffixes))}.",
            code="wrong_suffix",
        )
    if path.exists() and not force:
        raise InputError(
            f"{path} exists already. Choose another name, or pass --force to replace it.", code="output_exists"
        )
    return path
