"""The input of a format's reader."""

import gzip
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from forecaster.config.sections import Read
from forecaster.ingestion.base.limits import MAX_BYTES, check_byte_count


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """The name in messages."""
    read: Read
    required_columns: Sequence[str] = ()
    """Columns that the header is expected to have, a target first."""
    only_required: bool = False
    """Whether the other columns may be left unread."""
    is_streamed: bool = False
    """Whether the size limits apply to each block, and not to the whole file."""
    is_gzip: bool = False
    content: bytes | None = None
    """The bytes of an archive member, whose `path` is not on the disk."""

    def open(self) -> io.BufferedIOBase:
        if self.content is not None:
            return io.BytesIO(self.content)
        return gzip.open(self.path) if self.is_gzip else self.path.open("rb")

    def read_bytes(self) -> bytes:
        """Return the uncompressed content. It is measured first, to keep an oversized file out of memory."""
        with self.open() as file:
            check_byte_count(self.name, file.seek(MAX_BYTES + 1) if self.is_gzip else file.seek(0, io.SEEK_END))
            file.seek(0)
            return file.read()
