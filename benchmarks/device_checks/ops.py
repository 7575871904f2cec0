"""Runs the tests marked `accelerator`."""

import sys
from pathlib import Path
from subprocess import TimeoutExpired
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
TEST_FILES = ("blocks/test_accelerator.py", "nn/test_attention.py")  # other test files import TensorFlow


def check_ops(platforms, process_count, output_directory, deadline):
    """Returns one row. `platforms` is the value of JAX_PLATFORMS."""
    report = output_directory / "ops.xml"
    arguments = [sys.executable, "-m", "pytest", *(ROOT / "tests" / file for file in TEST_FILES), "-m", "accelerator"]
    arguments += [f"--numprocesses={process_count}", "--dist=load", f"--junitxml={report}"]
    try:
        result = deadline.run_command(arguments, JAX_PLATFORMS=platforms, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    except TimeoutExpired:
        return {"stage": "ops", "passed": False, "error": "timeout"}
    (output_directory / "ops.log").write_text(result.stdout)
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = [case.get("name") for case in cases if {"failure", "error"} & {child.tag for child in case}]
    return {"stage": "ops", "passed": result.returncode == 0, "test_count": len(cases), "failed": failed}
