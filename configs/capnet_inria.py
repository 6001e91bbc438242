"""CAPNet-W18 on the INRIA Person data set, in a run short enough for a CPU.

pedjax train --config=capnet_inria --config.data.root=INRIAPerson --workdir=runs/inria
"""

from ml_collections import ConfigDict

from capnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.backbone = "hrnet_w18"

    config.crop.scale = config.test.scale = 0.4
    config.test.max_side = 640
    config.crop.size = (256, 256)
    config.crop.zoom = (0.5, 1.3)
    config.crop.min_width = 8.0
    config.crop.dropped_as_ignore = True
    config.crop.shift = 0.3
    config.jitter.brightness = (0.5, 1.6)
    config.jitter.colour = 0.3

    config.loss.centre, config.loss.scale = 0.1, 1.0  # The paper's weights need a longer run.
    config.train.steps = 800
    config.train.batch_size = 8
    config.train.learning_rate = 4e-4
    config.train.schedule = "cosine"
    config.train.warmup_steps = 50
    config.train.weight_decay = 0.05
    config.train.checkpoint_every = 100

    config.decode.min_score = 0.01
    config.decode.aspect = 0.41
    return config
