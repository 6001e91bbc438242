"""CAPNet-W18 on the INRIA Person data set, at half size. The paper has no INRIA recipe.

pedjax train --config=capnet_inria --config.data.root=INRIAPerson --workdir=runs/inria
"""

from ml_collections import ConfigDict

from capnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.eval_split = "test"
    config.model.backbone = "hrnet_w18"

    config.crop.scale = config.test.scale = 0.5
    config.test.max_side = 640
    config.crop.size = (384, 384)
    config.crop.zoom = (0.4, 1.5)
    config.crop.min_width = 8.0
    config.crop.dropped_as_ignore = True
    config.crop.shift = 0.3
    config.jitter.brightness = (0.5, 1.6)
    config.jitter.colour = 0.3

    config.train.steps = 1500
    config.train.batch_size = 16
    config.train.learning_rate = 3e-4
    config.train.schedule = "cosine"
    config.train.warmup_steps = 100
    config.train.weight_decay = 0.05
    config.train.checkpoint_every = 500

    config.decode.min_score = 0.01
    config.decode.aspect = 0.41
    return config
