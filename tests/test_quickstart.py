"""The README's first command, whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

MAIN = Path(__file__).parent.parent / "main.py"


def test_the_quickstart_learns_to_find_people_in_unseen_scenes(tmp_path):
    def pedjax(*args):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
        return subprocess.check_output([sys.executable, MAIN, *args], cwd=tmp_path, env=environment)

    pedjax("train", "--config=quickstart", "--workdir=run")
    miss_rate = json.loads(pedjax("evaluate", "run", "--json"))["miss_rate"]
    assert miss_rate["reasonable"] < 20
    assert miss_rate["all"] < 20
    assert len([*tmp_path.glob("run/detections/*.jpg")]) == 8
