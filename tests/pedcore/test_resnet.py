"""The ResNets against timm's."""

import jax
import numpy as np
import pytest

from pedcore.initialisation import variable_shapes
from pedcore.pretrained import import_timm
from pedcore.resnet import RESNET_SIZES, TIMM_NAMES, ResNet

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")


def assert_same_features(size, peer, source):
    images = np.random.default_rng(0).normal(size=(2, 64, 40, 3)).astype(np.float32)
    with torch.inference_mode():
        expected = peer.eval().forward_features(torch.from_numpy(images).permute(0, 3, 1, 2))
    expected = expected.permute(0, 2, 3, 1).numpy()
    variables = import_timm(variable_shapes(ResNet(size)), source, TIMM_NAMES)
    found = jax.jit(lambda v, x: ResNet(size).apply(v, x, train=False))(variables, images)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("size", ["resnet18", "resnet50"])
def test_imagenet_weights_give_timms_features(size):
    source = RESNET_SIZES[size].imagenet
    assert_same_features(size, timm.create_model(f"hf-hub:{source}", pretrained=True), source)


@pytest.mark.parametrize("size", ["resnet101", "resnet152"])
def test_the_deepest_import_as_timm_lays_them_out(size, tmp_path):
    from safetensors.torch import save_file

    torch.manual_seed(0)
    peer = timm.create_model(size)
    for layer in peer.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # timm starts each block switched off
            torch.nn.init.uniform_(layer.weight, 0.3, 0.8)
            torch.nn.init.normal_(layer.running_mean, std=0.1)
    save_file(peer.state_dict(), tmp_path / "model.safetensors")
    assert_same_features(size, peer, str(tmp_path / "model.safetensors"))
