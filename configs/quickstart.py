"""A small CAPNet on generated street scenes: no data and no download.

pedjax train --config=quickstart --workdir=runs/quickstart
"""

from ml_collections import ConfigDict

from capnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.root = "street-scenes"

    config.model.backbone = "hrnet_tiny"
    config.model.pretrained = ""
    config.model.neck_width = 32
    config.model.amrf_width = 16

    config.crop.size = (128, 96)
    config.crop.zoom = (0.9, 1.1)
    config.crop.min_width = 8.0
    config.crop.dropped_as_ignore = True
    config.crop.shift = 0.3
    config.jitter.brightness = (0.8, 1.25)

    config.loss.centre, config.loss.scale = 0.3, 1.0  # The paper's weights need a longer run.
    config.train.steps = 1000
    config.train.batch_size = 8
    config.train.learning_rate = 1.2e-2
    config.train.schedule = "cosine"
    config.train.warmup_steps = 30
    config.train.checkpoint_every = 500

    config.decode.min_score = 0.05
    config.decode.aspect = 0.41
    return config
