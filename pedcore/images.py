"""Image files to RGB arrays and back."""

import io
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pedcore.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 150_000_000
_TOO_LARGE = f"the image has more than {MAX_PIXELS // 10**6} megapixels; shrink it first"

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit that holds here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image file as a viewer shows it: [H, W, 3] RGB uint8."""
    return _decode(Path(path), str(path))


def decode_image(data: bytes, name: str) -> np.ndarray:
    """`read_image` for a file's bytes; `name` is for error messages."""
    return _decode(io.BytesIO(data), name)


def _decode(source: Path | io.BytesIO, name: str) -> np.ndarray:
    try:
        with Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
                return as_rgb(np.asarray(image).astype(np.uint16))
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except Image.DecompressionBombError:
        raise UserError(f"{name}: {_TOO_LARGE}") from None
    except UnidentifiedImageError:
        raise UserError(f"{name}: not an image that can be read; use JPEG or PNG") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name}: cannot read the image: {cause}") from None


def as_rgb(array: np.ndarray) -> np.ndarray:
    """A grey, RGB or RGBA array of 8 or 16 bits as [H, W, 3] RGB uint8."""
    if array.ndim == 2:
        array = array[..., None]
    known = array.dtype in (np.uint8, np.uint16) and array.ndim == 3 and array.shape[2] in (1, 3, 4)
    if not known or array.size == 0:
        raise UserError(
            f"an image must be an RGB uint8 array of shape (height, width, 3), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise UserError(_TOO_LARGE)
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    return np.ascontiguousarray(array.repeat(3, axis=2) if array.shape[2] == 1 else array[..., :3])


def rescale(image: np.ndarray, scale: float) -> np.ndarray:
    """Resizes by about `scale` (sides are whole pixels), averaging over areas when shrinking."""
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    if (height, width) == image.shape[:2]:
        return image
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


def write_image(path: Path, image: np.ndarray) -> None:
    """Writes an RGB array in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=92)
