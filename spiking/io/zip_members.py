"""Reading a zip member straight into an array. zipfile copies it twice, and checks it slowly."""

import io
import struct
import zipfile
from typing import IO, Any

from zlib_ng import zlib_ng

# Its stub calls it an instance.
InflateError: type[Exception] = zlib_ng.error  # type: ignore[assignment]

_LOCAL_HEADER = struct.Struct("<4s22xHH")
# Small enough to be checked or inflated while it is still in the cache.
_PIECE_BYTES = 2**18
_ENCRYPTED = 1


def open_member(path: str, member: zipfile.ZipInfo) -> IO[bytes]:
    is_usual = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if is_usual and not member.flag_bits & _ENCRYPTED:
        return _Member(path, member)  # type: ignore[return-value]
    with zipfile.ZipFile(path) as archive:
        return archive.open(member)


class _Member(io.RawIOBase):
    """Its checksum is tested when its last byte is read, unless stored bytes were skipped."""

    _place: int
    _checksum: int | None

    def __init__(self, path: str, member: zipfile.ZipInfo) -> None:
        self._file, self._member = open(path, "rb"), member  # noqa: SIM115
        self._file.seek(member.header_offset)
        header = self._file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        mark, *lengths = _LOCAL_HEADER.unpack(header)
        if mark != zipfile.stringFileHeader:  # type: ignore[attr-defined]
            raise zipfile.BadZipFile(f"{member.filename} has no header")
        self._start = self._file.tell() + sum(lengths)
        self._is_stored = member.compress_type == zipfile.ZIP_STORED
        self._rewind()

    def close(self) -> None:
        self._file.close()
        super().close()

    def tell(self) -> int:
        return self._place

    def seek(self, place: int, _: int = io.SEEK_SET) -> int:
        if place < self._place:
            self._rewind()
        if self._is_stored and place > self._place + _PIECE_BYTES:
            self._place, self._checksum = self._file.seek(self._start + place) - self._start, None
        while self._place < place and self.read(place - self._place):
            pass
        return self._place

    def read(self, size: int = -1) -> bytes:
        """A piece at the most, whatever length a damaged header claims."""
        return super().read(min(size, _PIECE_BYTES))

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(self._member.file_size - self._place, 0)]
        filled = 0
        while filled < len(room) and (added := self._fill(room[filled : filled + _PIECE_BYTES])):
            if self._checksum is not None:
                self._checksum = zlib_ng.crc32(room[filled : filled + added], self._checksum)
            filled += added
        self._place += filled
        if self._place == self._member.file_size and self._checksum not in (None, self._member.CRC):
            raise zipfile.BadZipFile(f"{self._member.filename} fails its checksum")
        return filled

    def _rewind(self) -> None:
        self._file.seek(self._start)
        self._place, self._inflater = 0, zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
        self._checksum = 0

    def _fill(self, room: memoryview) -> int:
        if self._is_stored:
            return self._file.readinto(room)
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_PIECE_BYTES // 4)
            piece = self._inflater.decompress(packed, len(room))
            if piece or not packed:
                room[: len(piece)] = piece
                return len(piece)
        return 0
