"""Trains a family's reduced model on its generated data on the accelerator, and evaluates it again on the CPU."""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from subprocess import CalledProcessError, TimeoutExpired

import numpy as np

ROOT = Path(__file__).parents[2]
MIN_SCORES = {"F": 0.8, "AP50": 0.6}  # the first metric that a family reports is checked
METRIC_TOLERANCE = 0.01
MIN_CONFIDENCE = 0.3
DETECTION_TOLERANCES = (0.5, 0.5, 0.5, 0.5, 0.01)  # the box in pixels, and the score


def check_learning(family, platforms, deadline):
    """Returns one row. `platforms` is the value of JAX_PLATFORMS."""
    from jaxdet.config import load_config

    def run_script(name, *flags, **variables):
        result = deadline.run_command([sys.executable, ROOT / "scripts" / f"{name}.py", *flags], **variables)
        result.check_returncode()

    row, data = {"stage": "learning", "family": family}, load_config(family, shapes=True).generated
    with tempfile.TemporaryDirectory() as directory:
        outputs = workdir, cpu_output = Path(directory) / "run", Path(directory) / "cpu"
        try:
            variables = {"JAX_PLATFORMS": platforms, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            run_script("train", f"--config={family}", f"--workdir={workdir}", **variables)
            run_script(
                "evaluate", f"--model={workdir}", f"--data={data}", f"--output={cpu_output}", JAX_PLATFORMS="cpu"
            )
        except TimeoutExpired:
            return row | {"passed": False, "error": "timeout"}
        except CalledProcessError as error:
            return row | {"passed": False, "error": error.output[-2000:]}
        (metrics, cpu_metrics), (detections, cpu_detections) = (
            [json.loads((output / name).read_text()) for output in outputs]
            for name in ("metrics.json", "detections.json")
        )
    metric = next(name for name in MIN_SCORES if name in metrics)
    score, cpu_score = metrics[metric], cpu_metrics[metric]
    return row | {
        "passed": score >= MIN_SCORES[metric] and abs(score - cpu_score) <= METRIC_TOLERANCE,
        **{name: round(metrics[name], 4) for name in (metric, "AP", "mask_AP50") if name in metrics},
        f"cpu_{metric}": round(cpu_score, 4),
        "matching_fraction": compute_matching_fraction(cpu_detections, detections),
    }


def compute_matching_fraction(expected, actual):
    """The fraction of the confident `expected` detections that are also in `actual`, or None if there are none."""
    candidates = defaultdict(list)
    for each in actual:
        candidates[each["image_id"], each["category_id"]].append([*each["bbox"], each["score"]])

    def has_match(each):
        rows = np.reshape(candidates[each["image_id"], each["category_id"]], (-1, 5))
        return (np.abs(rows - [*each["bbox"], each["score"]]) <= DETECTION_TOLERANCES).all(axis=1).any()

    matched = [has_match(each) for each in expected if each["score"] >= MIN_CONFIDENCE]
    return round(float(np.mean(matched)), 4) if matched else None
