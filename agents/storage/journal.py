"""An append-only log of rollout results, from which a search resumes.

A search is deterministic, so replaying it on the logged results rebuilds the state of any method
without pickle. docs/files.md specifies the record layout.
"""

import struct
import zlib
from pathlib import Path

import numpy as np

from swim_envs.arrays import FloatArray

_HEADER = struct.Struct("<II5I")  # The batch checksum, the limits checksum and five array lengths.
_FOOTER = struct.Struct("<I")  # The checksum of the header and the arrays.
_FLOAT64_BYTES = 8


class Journal:
    """Replays the records of a journal file, then appends new ones.

    Args:
        path: The journal file, which is created if it is missing.
        limits: The budget and the target, which may differ from those of the logged search. Their
            `repr` is checksummed, so they must be built-in numbers and not NumPy scalars.
    """

    def __init__(self, path: Path, limits: tuple[int, float | None] | None) -> None:
        if not path.exists():
            path.touch()
        self._path = path
        self._initial_size = path.stat().st_size
        self._file = path.open("rb+")
        self._limits_checksum = zlib.crc32(repr(limits).encode())
        self.is_replaying = True

    def read_record(self, batch_checksum: int) -> list[FloatArray] | None:
        """Return the five flat arrays of the next record, which must be of the given batch.

        Returns:
            None if the journal has ended, if the record is corrupt, or if other limits have made
            the search request a different batch.

        Raises:
            ValueError: If the record is of a different batch although the limits are equal.
        """
        offset = self._file.tell()
        header = self._file.read(_HEADER.size) if self.is_replaying else b""
        if len(header) == _HEADER.size:
            stored_batch_checksum, stored_limits_checksum, *lengths = _HEADER.unpack(header)
            # A corrupt length must not cause a huge allocation.
            payload = self._file.read(min(_FLOAT64_BYTES * sum(lengths), self._initial_size))
            if self._file.read(_FOOTER.size) == _FOOTER.pack(zlib.crc32(header + payload)):
                if stored_batch_checksum == batch_checksum:
                    elements = np.frombuffer(payload, "<f8").astype(float)
                    return np.split(elements, np.cumsum(lengths)[:-1])
                if stored_limits_checksum == self._limits_checksum:
                    raise self.make_mismatch_error()
        if self.is_replaying:
            self._file.seek(offset)
        return None

    def append_record(self, batch_checksum: int, arrays: list[FloatArray]) -> None:
        """Append a record. The first call ends the replay and discards all unread records."""
        if self.is_replaying:
            self._file.truncate()
            self.is_replaying = False
        lengths = (array.size for array in arrays)
        record = _HEADER.pack(batch_checksum, self._limits_checksum, *lengths)
        record += b"".join(array.astype("<f8", copy=False).tobytes() for array in arrays)
        self._file.write(record + _FOOTER.pack(zlib.crc32(record)))
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def make_mismatch_error(self) -> ValueError:
        """Return the error for a replay that deviates from the logged search."""
        return make_resume_error(
            self._path.parent,
            "the replay no longer matches the journal, so the environment, a library or the "
            "machine has changed",
        )


class SampledJournal(Journal):
    """A read-only journal that withholds records 1, 2, 4, 8 and so on, so that they are rerun."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, limits=None)
        self._read_count = 0

    def read_record(self, batch_checksum: int) -> list[FloatArray] | None:
        record = super().read_record(batch_checksum)
        self._read_count += 1
        return None if self._read_count.bit_count() == 1 else record

    def append_record(self, batch_checksum: int, arrays: list[FloatArray]) -> None:
        pass


def make_resume_error(directory: Path, cause: str) -> ValueError:
    """Return the error for a search that cannot be resumed, with instructions for a warm start."""
    return ValueError(
        f"cannot resume {directory}: {cause}. Its files are unchanged. To continue from its best "
        f"controller, search into another directory with `swim train --from {directory}` or "
        f"start=agents.Controller.load({str(directory)!r})"
    )
