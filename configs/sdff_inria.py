"""The paper's SDFF on INRIA: WHF features and a ResNet-152 refiner.

pedjax train --config=sdff_inria --config.data.root=INRIAPerson --workdir=runs/sdff_inria
"""

from ml_collections import ConfigDict

from sdff_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.eval_split = "test"
    return config
