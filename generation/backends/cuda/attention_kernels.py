"""Rotary embedding with the KV cache write, and attention that reads the cache in place.

The cache is [layers, 2, slots, kv_heads, head_dim], and a sequence is a list of slots in the slot table. The kernels
read the cache's address and every length from device memory, so one CUDA graph serves any cache and any context length.
`qkv` is [tokens, heads + 2 * kv_heads, head_dim], with the two halves of each rotary pair side by side.
"""

import triton
import triton.language as tl

_INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _locate_layer(cache_header, layer, like):
    """Return pointers to `layer`'s keys and values. `cache_header` holds the cache's address and bytes per store."""
    store_bytes = tl.load(cache_header + 1)
    keys = tl.load(cache_header) + 2 * layer * store_bytes
    pointer_type: tl.constexpr = like.dtype
    return tl.multiple_of(keys.to(pointer_type), 16), tl.multiple_of((keys + store_bytes).to(pointer_type), 16)


@triton.jit(do_not_specialize=["layer"])
def rotate_and_store_kernel(
    qkv,
    rotations,
    head_gains,
    cache_header,
    positions,
    table_offsets,
    slot_table,
    layer,
    epsilon,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DIM_BLOCK: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
):
    """Normalize (with `head_gains` [2, head_dim]) and rotate one token's heads. Keys and values go to the cache."""
    token = tl.program_id(0).to(tl.int64)
    heads, dims = tl.program_id(1) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, DIM_BLOCK)[None, :]
    is_query, is_value = heads < HEADS, heads >= HEADS + KV_HEADS
    mask = (heads < HEADS + 2 * KV_HEADS) & (dims < HEAD_DIM)
    source = qkv + (token * (HEADS + 2 * KV_HEADS) + heads) * HEAD_DIM + dims
    original = tl.load(source, mask, 0.0)
    states = original.to(tl.float32)
    if head_gains is not None:
        gains = tl.load(head_gains + tl.where(is_query, 0, HEAD_DIM) + dims, mask, 0.0)
        states *= tl.rsqrt(tl.sum(states * states, 1, keep_dims=True) / HEAD_DIM + epsilon) * gains
    real, imaginary = tl.split(tl.reshape(states, [HEAD_BLOCK, DIM_BLOCK // 2, 2]))
    rotation = tl.load(rotations + token * HEAD_DIM + dims, dims < HEAD_DIM, 0.0)
    cos, sin = tl.split(tl.reshape(rotation, [1, DIM_BLOCK // 2, 2]))
    rotated = tl.reshape(tl.join(real * cos - imaginary * sin, real * sin + imaginary * cos), [HEAD_BLOCK, DIM_BLOCK])
    tl.debug_barrier()  # in a narrow head, several warps load the same element
    tl.store(source, rotated, mask & is_query)
    position = tl.load(positions + token)  # -1 for a padding token
    if position >= 0:
        slot = tl.load(slot_table + tl.load(table_offsets + token) + position).to(tl.int64)
        keys, values = _locate_layer(cache_header, layer, qkv)
        offsets = (slot * KV_HEADS + heads - HEADS) * HEAD_DIM + dims
        tl.store(keys + offsets, rotated, mask & ~is_query & ~is_value)
        tl.store(values + offsets - KV_HEADS * HEAD_DIM, original, mask & is_value)


@triton.jit(do_not_specialize=["layer", "window"])
def compute_attention_kernel(
    qkv,
    output,
    log_totals,
    cache_header,
    positions,
    table_offsets,
    slot_table,
    tile_starts,
    layer,
    window,
    scale,
    SOFTCAP: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DIM_BLOCK: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
):
    """Causal attention of one tile of a sequence's consecutive tokens, for the query heads of one KV head.

    The grid's third axis splits the keys into partitions. `output` is then [tokens, heads, partitions, head_dim], and
    `log_totals` gets the logarithm of each partition's softmax denominator.
    """
    tile, kv_head, partition, partition_count = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    GROUP: tl.constexpr = HEADS // KV_HEADS
    first_token, end_token = tl.load(tile_starts + tile), tl.load(tile_starts + tile + 1)
    first_position, table = tl.load(positions + first_token), slot_table + tl.load(table_offsets + first_token)
    rows, dims = tl.arange(0, QUERY_BLOCK)[:, None], tl.arange(0, DIM_BLOCK)[None, :]
    tokens, heads = (first_token + rows // GROUP).to(tl.int64), kv_head * GROUP + rows % GROUP
    query_positions, query_mask = first_position + rows // GROUP, (tokens < end_token) & (dims < HEAD_DIM)
    query = tl.load(qkv + (tokens * (HEADS + 2 * KV_HEADS) + heads) * HEAD_DIM + dims, query_mask, 0.0)
    keys, values = _locate_layer(cache_header, layer, qkv)
    start, end = tl.maximum(first_position + 1 - window, 0), first_position + end_token - first_token
    partition_length = tl.cdiv(end - start, partition_count * KEY_BLOCK) * KEY_BLOCK
    start += partition * partition_length
    end = tl.minimum(end, start + partition_length)
    maximum, total = tl.full([QUERY_BLOCK, 1], -1e30, tl.float32), tl.zeros([QUERY_BLOCK, 1], tl.float32)
    accumulator = tl.zeros([QUERY_BLOCK, DIM_BLOCK], tl.float32)
    for block_start in range(start, end, KEY_BLOCK):
        key_positions = block_start + tl.arange(0, KEY_BLOCK)
        slots = tl.load(table + key_positions, key_positions < end, 0).to(tl.int64)
        offsets = (slots[:, None] * KV_HEADS + kv_head) * HEAD_DIM + dims
        key_mask = (key_positions < end)[:, None] & (dims < HEAD_DIM)
        key, value = tl.load(keys + offsets, key_mask, 0.0), tl.load(values + offsets, key_mask, 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if SOFTCAP is not None:
            scores = SOFTCAP * (2 * tl.sigmoid(scores * (2 / SOFTCAP)) - 1)
        distances = query_positions - key_positions[None, :]
        scores = tl.where((distances >= 0) & (distances < window) & (key_positions < end)[None, :], scores, -_INFINITY)
        new_maximum = tl.maximum(maximum, tl.max(scores, 1, keep_dims=True))
        weights, correction = tl.exp(scores - new_maximum), tl.exp(maximum - new_maximum)
        accumulator = accumulator * correction + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        maximum, total = new_maximum, total * correction + tl.sum(weights, 1, keep_dims=True)
    output_rows = (tokens * HEADS + heads) * partition_count + partition
    total = tl.where(total == 0, 1.0, total)  # a padding token, or a partition past the sequence's end
    tl.store(output + output_rows * HEAD_DIM + dims, accumulator / total, query_mask)
    if log_totals is not None:
        tl.store(log_totals + output_rows, maximum + tl.log(total), tokens < end_token)


@triton.jit
def merge_partitions_kernel(
    partials, log_totals, output, HEAD_DIM: tl.constexpr, DIM_BLOCK: tl.constexpr, PARTITIONS: tl.constexpr
):
    """Average one token's and head's partitions, weighted by their softmax denominators."""
    row, dims = tl.program_id(0).to(tl.int64), tl.arange(0, DIM_BLOCK)
    partitions = row * PARTITIONS + tl.arange(0, PARTITIONS)
    log_total = tl.load(log_totals + partitions)
    weights = tl.exp(log_total - tl.max(log_total, 0))
    states = tl.load(partials + partitions[:, None] * HEAD_DIM + dims[None, :], (dims < HEAD_DIM)[None, :], 0.0)
    tl.store(output + row * HEAD_DIM + dims, tl.sum(states * weights[:, None], 0) / tl.sum(weights, 0), dims < HEAD_DIM)
