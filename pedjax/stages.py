"""What `pedjax evaluate` adds for a detector that works in stages."""

from typing import Any

from input_pipeline.example import Split
from pedjax.evaluation import describe_miss_rates
from pedjax.methods import method_named
from pedjax.models import StoredModel


def measure_stages(model: StoredModel, split: Split) -> dict[str, Any]:
    """The report of the method's `stages` function; empty for a method that has none."""
    stages = getattr(method_named(model.config.method), "stages", None)
    return stages(model.config, model.weights, model.name, split) if stages else {}


def describe_stages(report: dict[str, Any]) -> str:
    """An indented line for each entry, to follow the model's own line."""
    if not report:
        return ""
    text = f"\n  stage 1 alone: miss rate {describe_miss_rates(report['stage1']['miss_rate'])}"
    for key, name in (("windows", "windows before NMS"), ("proposals", "proposals")):
        text += f"\n  {name}: {report[key]['per_image']:.2f} an image"
        if report[key]["recall"] is not None:
            text += f", recall {report[key]['recall']:.2f}%"
    return text
