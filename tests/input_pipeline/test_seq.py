"""The .seq video container."""

import struct

import numpy as np
import pytest

from input_pipeline.seq import SeqVideo
from pedcore.errors import UserError
from pedcore.images import decode_image
from tests.small_datasets import HEIGHT, SCENES, WIDTH, write, write_seq

FRAMES = [scene.encoded() for scene in SCENES["train"]]


def test_the_real_jpeg_video_equals_its_pictures_cut_at_their_markers(public_data):
    file = public_data / "data/seq/peds30.seq"
    start = b"\xff\xd8\xff\xe0"
    pictures = [decode_image(start + rest, "") for rest in file.read_bytes().split(start)[1:]]
    assert np.shape(pictures) == (30, 480, 640, 3)
    np.testing.assert_array_equal(list(SeqVideo(file)), pictures)


def test_the_real_raw_video(public_data):
    file = public_data / "data/seq/sample_norpix6.seq"
    frames = list(SeqVideo(file))
    assert np.shape(frames) == (6, 32, 36, 3)
    assert all(frame[..., 0].tobytes() in file.read_bytes() for frame in frames)
    assert len({frame.tobytes() for frame in frames}) == 6


@pytest.mark.parametrize("trailer", [8, 16])
@pytest.mark.parametrize("stated_count", [None, 0])
def test_frames_come_back_in_any_order(trailer, stated_count, tmp_path):
    file = write_seq(tmp_path / "a.seq", FRAMES, trailer=trailer, stated_count=stated_count)
    video = SeqVideo(file)
    assert len(video) == 4
    assert [video.read_encoded(frame) for frame in (3, 0, 2)] == [FRAMES[3], FRAMES[0], FRAMES[2]]


@pytest.mark.parametrize(("image_format", "bits"), [(200, 24), (101, 8)])
def test_raw_colour_is_stored_blue_first(image_format, bits, tmp_path):
    header = bytearray(write_seq(tmp_path / "a.seq", [], image_format=image_format).read_bytes())
    struct.pack_into("<I", header, 556, bits)
    bayer = np.tile(np.uint8([[10, 100], [100, 200]]), (HEIGHT // 2, WIDTH // 2))
    pixels = bayer.tobytes() if bits == 8 else bytes([10, 100, 200]) * WIDTH * HEIGHT
    (frame,) = SeqVideo(write(tmp_path / "a.seq", bytes(header) + pixels))
    assert frame[50, 50].tolist() == [200, 100, 10]


def test_a_video_cut_anywhere_never_gives_its_last_frame(tmp_path):
    whole = write_seq(tmp_path / "a.seq", FRAMES).read_bytes()
    for length in [0, 1024, 1024 + len(FRAMES[0]) + 12, *range(5, len(whole) - 8, 97)]:
        with pytest.raises(UserError, match=r"a\.seq: .*cut.off"):
            SeqVideo(write(tmp_path / "a.seq", whole[:length]))[3]
