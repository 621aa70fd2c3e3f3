"""Compiles every kernel launch of the product for the compute capability in argv[1], with no GPU.

It prints the compiled kernels' names and shared memory as JSON. It needs a process in which TRITON_INTERPRET is unset.
"""

import json
import sys
from unittest.mock import patch

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from samplerlab.generation.backends.cuda.paged_pass import PagedPass, PassShape
from samplerlab.generation.backends.pytorch.fused_llama import AttentionSpec, RmsNorm
from samplerlab.samplers.cuda.static_candidates import StaticCandidates

# dtype, heads, KV heads, head_dim, and whether it is like Gemma: with GELU, a softcap and head norms.
LAYERS = [(torch.bfloat16, 32, 8, 64, False), (torch.float16, 8, 4, 256, True), (torch.float32, 9, 3, 80, False)]
compiled_kernels = {}


def compile_launch(kernel, *arguments, grid, warmup, **options):
    """Stand in for `JITFunction.run`, specializing the arguments as it does."""
    signature, constants, attributes = {}, {}, {}
    for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        signature[parameter.name] = mangle_type(value)
        is_aligned = isinstance(value, torch.Tensor) or (isinstance(value, int) and value % 16 == 0)
        if is_aligned and not parameter.do_not_specialize:
            attributes[index,] = [["tt.divisibility", 16]]
    source, target = ASTSource(kernel, signature, constants, attributes), GPUTarget("cuda", int(sys.argv[1]), 32)
    compiled_kernels[source.hash()] = triton.compile(source, target=target, options=options)


def launch_sampling_kernels():
    candidates = StaticCandidates(torch.zeros(2, 128_256))
    tokens = candidates.find_top_k(1)[1]
    candidates.compute_top_k_mask(5)
    candidates.cut_by_mass(candidates.weight_sum, 2, candidates.mean_gap, True)
    candidates.compute_rank_and_mass(candidates, tokens, tokens)
    with patch.object(torch.Tensor, "gather"):  # the kernel has not run, so its columns are arbitrary
        candidates.draw_tokens([(1, 2), (3, 4)])


def launch_layer_kernels(dtype, head_count, kv_head_count, head_dim, is_gemma):
    module = torch.nn.RMSNorm(2304)
    module.variance_epsilon = 1e-6
    gains, softcap = (torch.ones(2, head_dim), 50.0) if is_gemma else (None, None)
    spec = AttentionSpec(0, head_count, kv_head_count, head_dim, 0.125, softcap, (), gains, 1e-6)
    hidden = torch.zeros(4, 2304, dtype=dtype)
    qkv = hidden.new_zeros(4, (head_count + 2 * kv_head_count) * head_dim)
    for shape in (PassShape(4, 4, 1), PassShape(4, 4, 16), PassShape(4, 1, 1)):
        operations = PagedPass(shape, torch.from_numpy(np.zeros(64, np.int32)), [None])
        operations.rotate_and_attend(spec, qkv, torch.zeros(4, 1, head_dim // 2, dtype=torch.complex64))
    operations.add_and_normalize(RmsNorm(module), hidden, None if is_gemma else hidden)
    operations.apply_activation(hidden, is_gemma)


if __name__ == "__main__":
    with patch.object(JITFunction, "run", compile_launch):
        launch_sampling_kernels()
        for layer in LAYERS:
            launch_layer_kernels(*layer)
    print(json.dumps([(kernel.name, kernel.metadata.shared) for kernel in compiled_kernels.values()]))
