"""NorPix .seq videos, the container of the Caltech data set."""

import logging
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import IO, NamedTuple

import cv2
import numpy as np

from input_pipeline.files import File, file_size, open_binary, read_start
from pedcore.errors import UserError
from pedcore.images import decode_image

_HEADER_BYTES = 1024
_MAGIC = 0xFEED
_RAW_FORMATS = (100, 101, 200)
_COMPRESSED_FORMATS = (1, 2, 102, 103, 201)
_BAYER_FORMATS = (101, 103)


class _Header(NamedTuple):
    width: int
    height: int
    bits_per_pixel: int
    bits_per_channel: int
    raw_bytes: int
    format: int
    frame_count: int  # 0 if unknown
    origin: int
    raw_stride: int


class SeqVideo:
    """Random access to a video's frames, which count from 0. Safe to use from several threads."""

    def __init__(self, file: File) -> None:
        self.file = file

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[frame] for frame in range(len(self)))

    def __getitem__(self, frame: int) -> np.ndarray:
        """[H, W, 3] RGB uint8."""
        return decode_image(self.read_encoded(frame), f"{self.file}, frame {frame}")

    def read_encoded(self, frame: int) -> bytes:
        """A frame as the bytes of a JPEG or PNG file."""
        if not 0 <= frame < len(self):
            raise UserError(
                f"{self.file}: there is no frame {frame}, as the video has {len(self)}; "
                "it is cut off or belongs to other labels, so download it again"
            )
        start, size = self._spans[frame]
        with open_binary(self.file) as stream:
            stream.seek(start)
            data = stream.read(size)
        header = self._header
        pixels: np.ndarray
        if header.format in _RAW_FORMATS:
            pixels = np.frombuffer(data, np.uint8).reshape(header.height, header.width, -1)
        elif header.format in _BAYER_FORMATS:
            pixels = decode_image(data, f"{self.file}, frame {frame}")
        else:
            return data
        if header.format in _BAYER_FORMATS:
            pixels = cv2.cvtColor(np.ascontiguousarray(pixels[..., 0]), cv2.COLOR_BayerBGGR2BGR)
        return cv2.imencode(".png", pixels)[1].tobytes()

    @cached_property
    def _header(self) -> _Header:
        data = read_start(self.file, _HEADER_BYTES)
        if len(data) < _HEADER_BYTES or struct.unpack_from("<I", data) != (_MAGIC,):
            raise UserError(f"{self.file}: not a .seq video, or a cut-off one; download it again")
        header = _Header(*struct.unpack_from("<9I", data, 548))
        is_raw = header.format in _RAW_FORMATS and header.bits_per_pixel in (8, 24)
        if not is_raw and header.format not in _COMPRESSED_FORMATS:
            raise UserError(
                f"{self.file}: cannot decode image format {header.format} with "
                f"{header.bits_per_pixel} bits a pixel; export the video as JPEG or PNG frames"
            )
        return header

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        """Where each frame's image starts, and its size in bytes."""
        header, end = self._header, file_size(self.file)
        spans: list[tuple[int, int]] = []
        with open_binary(self.file) as stream:
            is_raw = header.format in _RAW_FORMATS
            for start, size in self._raw_spans(end) if is_raw else _compressed_spans(stream, end):
                if start + size > end or size <= 0:
                    raise UserError(
                        f"{self.file}: cut off or damaged in frame {len(spans)}; download it again"
                    )
                spans.append((start, size))
                if len(spans) == header.frame_count:
                    break
        if not spans:
            raise UserError(f"{self.file}: cut off before its first frame; download it again")
        if len(spans) < header.frame_count:
            logging.getLogger("pedjax").warning(
                "%s ends after %d of its %d frames", self.file, len(spans), header.frame_count
            )
        return spans

    def _raw_spans(self, end: int) -> Iterator[tuple[int, int]]:
        header = self._header
        size = header.width * header.height * header.bits_per_pixel // 8
        starts = range(_HEADER_BYTES, end, max(header.raw_stride, size, 1))
        return ((start, size) for start in starts)


def _compressed_spans(stream: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """There is no index: each frame opens with its size and closes with a trailer."""

    def number_at(offset: int) -> int:
        stream.seek(offset)
        return int.from_bytes(stream.read(4), "little")

    offset = _HEADER_BYTES
    # After a trailer of 8 bytes comes the next size, which is never 0; a longer one has padding.
    trailer = 8 if number_at(offset + number_at(offset) + 8) else 16
    while offset < end:
        size = number_at(offset)
        yield offset + 4, size - 4
        offset += size + trailer
