"""Writes any data set that the readers know as TFDS shards (ArrayRecord), without TensorFlow."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from input_pipeline.example import Split
from input_pipeline.readers import tfds_build
from input_pipeline.records import Part
from pedcore.errors import UserError
from pedcore.images import decode_image

_BOX_FEATURES = ("boxes", "visible_boxes", "ignore_boxes")


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask its public bucket about a data set of the same name."""


class Pedestrians(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Images with their pedestrians and ignore regions, as (x1, y1, x2, y2) in pixels."""

    name = "pedestrians"
    VERSION = tfds.core.Version(f"{tfds_build.FORMAT_VERSION}.0.0")

    def __init__(
        self, splits: Mapping[str, tuple[Part, Split]], frame_step: int, data_dir: str
    ) -> None:
        self._splits, self._frame_step = splits, frame_step
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # TFDS's own box feature refuses boxes that leave the image, as whole bodies often do.
        boxes = tfds.features.Tensor(shape=(None, 4), dtype=np.float32)
        features = {"name": tfds.features.Text(), "image": tfds.features.Image()}
        features |= dict.fromkeys(_BOX_FEATURES, boxes)
        parts = {name: part for name, (part, _) in self._splits.items()}
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(tfds_build.describe(parts, self._frame_step)),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        return {
            tfds_build.tfds_split(name): self._generate_examples(*pair)
            for name, pair in self._splits.items()
        }

    def _generate_examples(self, part: Part, split: Split) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, example in enumerate(tqdm(split.examples, split.name, leave=False, disable=None)):
            image = part.records[key].read_image()  # The file's own bytes, not encoded again.
            decode_image(image, example.name)  # A bad image fails now, and not hours into a run.
            boxes = {name: getattr(example, name).astype(np.float32) for name in _BOX_FEATURES}
            yield key, {"name": example.name, "image": image, **boxes}


def build(splits: Mapping[str, tuple[Part, Split]], frame_step: int, out: str) -> None:
    """Writes the splits under the TFDS data folder `out`."""
    builder = Pedestrians(splits, frame_step, out)
    if builder.is_prepared():
        raise UserError(f"{builder.data_dir}: a build is there already; remove it or change --out")
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    # TFDS reports a download that is not taking place, even where no terminal shows it.
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as unused:
        builder.download_and_prepare(download_dir=unused, download_config=offline)
