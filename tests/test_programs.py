"""The benchmarks of rocc8 and of models, and the ResNet-50 example, meet their own checks."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from one_tile import Convolution, one_tile
from referee import DEFAULT_REFEREE, run_exported
from rocc8 import has_one_tile_shape, random_inputs, with_numpy

from opsched import vdevice

ROOT = Path(__file__).parents[1]
BIAS = np.arange(-800, 800, 100, dtype=np.int32)
SMALL = Convolution(5, 128, 16, 3, 2, [("shl", 1), ("add", BIAS), ("shr", 12), ("max", -20)])

needs_referee = pytest.mark.skipif(not DEFAULT_REFEREE.is_file(), reason="there is no referee")


def output_of(script, *arguments):
    command = [sys.executable, ROOT / script, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_the_one_tile_schedule():
    exe, inputs = one_tile(SMALL).compile(), random_inputs(np.random.default_rng(0), SMALL)
    np.testing.assert_array_equal(exe(*inputs), with_numpy(SMALL, *inputs))
    assert has_one_tile_shape(exe.source, SMALL)
    assert not has_one_tile_shape(exe.source.replace("ve_max(", "ve_min("), SMALL)


@pytest.mark.slow
@needs_referee
def test_the_referee_agrees_on_a_fenced_stream():
    exe = one_tile(SMALL, vdevice.get("rocc8", fenced=True)).compile()
    inputs = random_inputs(np.random.default_rng(0), SMALL)
    (values, counters), trace = run_exported(exe, inputs, DEFAULT_REFEREE), exe.trace(*inputs)
    np.testing.assert_array_equal(values, with_numpy(SMALL, *inputs))
    assert counters["device_cycles"] == trace.device_cycles
    assert counters["fences"] == trace.fences


@pytest.mark.slow
@needs_referee
def test_the_benchmark_meets_every_target():
    assert output_of("benchmarks/rocc8.py").count("the referee gives the same values") == 5


@pytest.mark.slow
def test_the_resnet_example():
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    pytest.importorskip("skimage")
    try:
        hub.hf_hub_download("microsoft/resnet-50", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    correlations = re.findall(r"yes +(\S+)", output_of("examples/resnet50_block.py"))
    assert len(correlations) == 3
    assert min(map(float, correlations)) > 0.98


@pytest.mark.slow
def test_the_benchmarks_of_models_find_agreement_on_a_small_one(tmp_path):
    small = ["light_squeezenet", "--folder", tmp_path]
    output_of("benchmarks/model_files.py", *small)
    raced = output_of("benchmarks/models.py", "--threads", "1", "--only", *small)
    built = output_of("benchmarks/model_builds.py", "--only", "export", "--models", *small)
    assert (raced + built).count("<= 1e-03 met") == 2


@pytest.mark.slow
def test_the_benchmark_of_everyday_work_gives_the_chosen_rows():
    table = output_of("benchmarks/everyday.py", "--only", "help", "summary")
    assert re.search(r"--help` \| \d.*\n.*summary\(\)`( \| [\d.]+){3} \|\n$", table)
