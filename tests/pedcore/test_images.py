import numpy as np
import pytest
from PIL import Image

from pedcore import images
from pedcore.errors import UserError
from pedcore.images import as_rgb, read_image

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
RGB = np.dstack([GREY] * 3)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16"])
def test_every_colour_mode_gives_the_same_pixels(mode, tmp_path):
    image = Image.fromarray(GREY * np.uint16(257)) if mode == "I;16" else Image.fromarray(GREY)
    path = tmp_path / ("straße.tif" if mode == "CMYK" else "straße.png")
    image.convert(mode).save(path)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it a quarter clockwise.
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "phone.png"), RGB)


@pytest.mark.parametrize("array", [GREY, np.dstack([RGB, GREY]), RGB * np.uint16(257)])
def test_arrays_of_other_kinds(array):
    np.testing.assert_array_equal(as_rgb(array), RGB)


@pytest.mark.parametrize("array", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], RGB[None]])
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(UserError, match="RGB uint8"):
        as_rgb(array)


def test_bad_files_are_named(tmp_path, monkeypatch):
    whole = tmp_path / "whole.jpg"
    Image.fromarray(np.tile(RGB, (20, 20, 1))).save(whole)
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("not found")
    monkeypatch.setattr(images, "MAX_PIXELS", 120 * 180)
    causes = {"cut.jpg": "truncated", "text.jpg": "not an image", "gone.jpg": "No such file"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 120 * 180 - 1)
    with pytest.raises(UserError, match="megapixels"):
        read_image(whole)
