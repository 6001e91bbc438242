import numpy as np
import pytest
import safetensors.numpy

from pedcore.errors import UserError
from pedcore.pretrained import import_timm

NAMES = [("stem", "conv1")]
ONES = np.ones(4, np.float32)
VARIABLES = {
    "params": {
        "stem": {"conv": {"kernel": np.ones((3, 1, 2, 4))}, "norm": {"scale": ONES, "bias": ONES}}
    },
    "batch_stats": {"stem": {"norm": {"mean": ONES, "var": ONES}}},
}
ARRAYS = {
    "conv1.weight": np.arange(24, dtype=np.float16).reshape(4, 2, 3, 1),
    "classifier.weight": ONES,
    **{f"bn1.{name}": ONES for name in ("weight", "bias", "running_mean", "running_var")},
}


@pytest.fixture
def load(tmp_path):
    def load_arrays(arrays):
        safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
        return import_timm(VARIABLES, str(tmp_path / "model.safetensors"), NAMES)

    return load_arrays


def test_kernels_are_transposed_to_float32_and_the_classifier_is_left(load):
    kernel = load(ARRAYS)["params"]["stem"]["conv"]["kernel"]
    assert kernel.dtype == np.float32
    assert kernel[2, 0, 1, 3] == ARRAYS["conv1.weight"][3, 1, 2, 0]


def test_a_missing_array_is_an_error(load):
    with pytest.raises(UserError, match=r"bn1\.running_var is missing"):
        load({name: array for name, array in ARRAYS.items() if name != "bn1.running_var"})


def test_a_misshapen_array_is_an_error(load):
    with pytest.raises(UserError, match=r"bn1\.bias has the shape \(3,\), not \(4,\)"):
        load(ARRAYS | {"bn1.bias": ONES[:3]})


@pytest.mark.parametrize("contents", [None, b"\x80\x02 a pickle"])
def test_an_unreadable_file_is_named(contents, tmp_path):
    if contents:
        (tmp_path / "w.safetensors").write_bytes(contents)
    with pytest.raises(UserError, match=r"w\.safetensors: cannot read"):
        import_timm(VARIABLES, str(tmp_path / "w.safetensors"), NAMES)
