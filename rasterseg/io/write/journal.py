"""An append-only file of finished chunks, which a later run can pick up."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

# A record is a checksum of the rest, this head, the lengths of its parts, and the parts.
_CHECKSUM = struct.Struct("<I")
_HEAD = struct.Struct("<IIIQ")  # chunk row, chunk column, number of parts, bytes after the head


class Journal:
    """Holds a list of byte strings per chunk. Only their positions stay in memory."""

    def __init__(self, path: Path) -> None:
        self.edges: dict[tuple[int, int], np.ndarray] = {}  # where each part starts, and the end
        # Unbuffered, so that a killed process loses at most the record it was writing.
        self._file = path.open("a+b", buffering=0)
        self._end = 0
        size = path.stat().st_size
        while self._replay(size):
            pass
        self._file.truncate(self._end)

    def _replay(self, size: int) -> bool:
        """Take in the next record, unless it is missing, torn or damaged."""
        body = self._end + _CHECKSUM.size + _HEAD.size
        if body > size:
            return False
        (checksum,) = _CHECKSUM.unpack(self.read(self._end, _CHECKSUM.size))
        head = self.read(body - _HEAD.size, _HEAD.size)
        row, column, count, length = _HEAD.unpack(head)
        if body + length > size:
            return False
        rest = self.read(body, length)
        if crc32(rest, crc32(head)) != checksum:
            return False
        self._note((row, column), np.frombuffer(rest, "<i8", count))
        return True

    def _note(self, index: tuple[int, int], lengths: np.ndarray) -> None:
        first = self._end + _CHECKSUM.size + _HEAD.size + lengths.nbytes
        self.edges[index] = np.cumsum([first, *lengths])
        self._end = int(self.edges[index][-1])

    def append(self, index: tuple[int, int], parts: Sequence[bytes]) -> None:
        lengths = np.array([len(part) for part in parts], "<i8")
        head = _HEAD.pack(*index, len(parts), lengths.nbytes + int(lengths.sum()))
        record = b"".join([head, lengths.tobytes(), *parts])
        for rest in (memoryview(_CHECKSUM.pack(crc32(record))), memoryview(record)):
            while rest:  # A nearly full disk takes part of a write before it refuses.
                rest = rest[self._file.write(rest) :]
        self._note(index, lengths)

    def read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

    def close(self) -> None:
        self._file.close()
