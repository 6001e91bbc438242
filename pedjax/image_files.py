"""Which files `detect` reads, and where their drawn copies go."""

import os
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.files import walk
from pedcore.errors import UserError
from pedcore.images import IMAGE_SUFFIXES


def find_images(inputs: Sequence[Path], skip: Path | None = None) -> list[Path]:
    """The files named, and the images at any depth in the folders named, each once.

    Hidden files are left out of a folder, and so is its subfolder `skip`.
    """
    paths = []
    for source in inputs:
        if not source.exists():
            raise UserError(f"{source}: no such file or folder")
        found = _images_in(source, skip) if source.is_dir() else [source]
        if not found:
            raise UserError(f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
        paths += found
    return list(dict.fromkeys(paths))


def _images_in(folder: Path, skip: Path | None) -> list[Path]:
    images = [path for path in walk(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    if skip and folder.resolve() in skip.resolve().parents:
        return [path for path in images if skip.resolve() not in path.resolve().parents]
    return images


def output_paths(images: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """A file in `folder` for each image, laid out as the images are; none replaces an image."""
    located = {image: image.parent.resolve() / image.name for image in images}
    common = os.path.commonpath([path.parent for path in located.values()])
    originals, outputs = {image.resolve() for image in images}, {}
    for image, path in located.items():
        output = folder / path.relative_to(common)
        if output.suffix.lower() not in IMAGE_SUFFIXES:
            output = output.with_name(f"{output.name}.jpg")
        if output.resolve() in originals:
            raise UserError(f"--out={folder} would overwrite {output}; name another folder")
        outputs[image] = output
    return outputs
