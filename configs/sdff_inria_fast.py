"""The shipped `sdff-inria-fast`: the tuned stage 1 alone.

pedjax train --config=sdff_inria_fast --config.data.root=INRIAPerson --workdir=runs/sdff_inria_fast
"""

from ml_collections import ConfigDict

from sdff_jax.config import tuned_config


def get_config() -> ConfigDict:
    config = tuned_config()
    config.refiner.network = ""
    config.test.display_score = 16.0  # A sum of leaves, where the refiner gives log odds.
    return config
