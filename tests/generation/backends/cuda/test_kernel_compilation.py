import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from static_path import needs_triton

ROOT = Path(__file__).parents[4]
MAX_SHARED_MEMORY_BYTES = 99 * 1024  # of the smallest Ampere and Ada GPUs


@pytest.mark.slow
@needs_triton
@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests compile the kernels for this GPU")
def test_every_kernel_compiles_for_sm_80_and_sm_90():
    sources = "".join(path.read_text() for path in ROOT.glob("[gs]*/**/cuda/*.py"))
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, ROOT / "tests/helpers/compile_kernels.py"]
    processes = [subprocess.Popen([*command, sm], stdout=subprocess.PIPE, env=environment) for sm in ("80", "90")]
    for process in processes:
        output = process.communicate()[0]
        assert process.returncode == 0
        names, shared_memory_sizes = zip(*json.loads(output), strict=True)
        assert set(names) == set(re.findall(r"@triton\.jit.*\ndef (\w+_kernel)\(", sources))
        assert max(shared_memory_sizes) <= MAX_SHARED_MEMORY_BYTES
