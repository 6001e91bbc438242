"""The shipped `sdff-inria`: the tuned stage 1 and a ResNet-18 refiner, which suits a CPU.

pedjax train --config=sdff_inria_resnet18 --config.data.root=INRIAPerson --workdir=runs/sdff
"""

from ml_collections import ConfigDict

from sdff_jax.config import tuned_config


def get_config() -> ConfigDict:
    config = tuned_config()
    config.refiner.network = "resnet18"
    return config
