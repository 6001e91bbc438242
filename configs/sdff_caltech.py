"""The paper's SDFF on Caltech: WHF features, one octave up, and a ResNet-152 refiner.

pedjax train --config=sdff_caltech --config.data.root=CALTECH --workdir=runs/sdff_caltech
"""

from ml_collections import ConfigDict

from sdff_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.eval_split = "test"
    config.data.min_height = 50.0
    config.data.min_visible = 1.0
    config.pyramid.octaves_up = 1
    return config
