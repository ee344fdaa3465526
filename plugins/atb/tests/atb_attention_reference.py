"""The ATB attention ops in float64, one query row at a time. It shares no code with the kernels."""

import struct
from types import SimpleNamespace

import torch

_ALIASES = {
    "block_tables": "block_table",
    "seqlen": "seq_len",
    "kv_seqlen": "context_lens",
    "q_headnum": "num_heads",
    "kv_headnum": "num_kv_heads",
    "qk_scale": "scale_value",
    "output": "out",
}
ENCODER_MASKS = {
    "mask_type_norm_compress": 3,
    "mask_type_alibi_compress": 4,
    "mask_type_alibi_compress_sort": 5,
}
HIDDEN = float("-inf")


def untiled(tensor):
    columns = torch.arange(tensor.shape[1] * 16)
    return tensor.permute(0, 2, 1, 3)[:, :, columns // 16, columns % 16]


def _listed(lengths):
    return lengths.tolist() if torch.is_tensor(lengths) else list(lengths)


def _read(values, flags=False):
    if flags or values.dtype not in (torch.float16, torch.float32, torch.float64):
        return torch.where(values != 0, HIDDEN, 0.0).double()
    return values.double()


def _bias_kind(name, call):
    if name.startswith("npu_self"):
        return ENCODER_MASKS.get(call.mask_type, "causal")
    if name == "_npu_paged_attention_v2":
        return "decode" if call.mask_type == 2 else None
    if name.endswith(("flash_attention_v2", "prefix_v2")):
        return call.mask_type
    if name.endswith(("_v3", "qlens", "splitfuse_v2")):
        return 3
    return {"_npu_flash_attention": 1, "_npu_paged_attention_splitfuse": "token"}.get(name)


def _bias(kind, call, *, sequence, row, i, p, length):
    """What is added to the scores `[H, length]` of query `i` at position `p`, in packed row `row`."""
    j, mask = torch.arange(length), getattr(call, "mask", None)
    r, c, n = p % 128, j % 128, p // 128 - j // 128
    if kind is None:
        return 0
    if kind == "causal":
        return torch.where(j <= p, 0.0, HIDDEN)
    if kind == "token":
        return (untiled(mask)[0] if mask.dim() == 4 else mask)[row, j].double()
    if kind == "decode":
        mask = mask if mask.shape[-2] == 1 else untiled(mask)
        mask = mask.reshape(-1, call.num_heads, *mask.shape[-2:])
        return mask[row if len(mask) > 1 else 0, :, 0, :length].double()
    if kind == 1:
        mask = untiled(mask) if mask.dim() == 4 else mask.reshape(-1, *mask.shape[-2:])
        return _read(mask[sequence if len(mask) > 1 else 0, i, j], getattr(call, "kernel_type", 0) == 1)
    if kind == 3:
        mask = untiled(mask[:, :8, :128])[0] if mask.shape[-1] == 16 else mask.reshape(mask.shape[-2:])
        bias = torch.where(n == 0, _read(mask[r, c]), 0)
    elif mask.dim() == 3 and mask.shape[2] == 128:
        bias = mask[:, r + 128 * n.clamp(min=0), c].double()
    elif kind == 2:
        bias = (mask[sequence] if mask.dim() == 4 else mask)[:, i, j].double()
    else:
        near, far = mask[r, c].double(), mask[128 + r, c].double()
        if kind == 4:
            x = torch.where(n == 0, near, far + 128 * (n - 1))
        elif kind == 5:
            x = torch.where(n == 0, near, (far**2 + 128 * (n - 1)).sqrt())
        else:
            x = torch.where(n == 0, near, far) + 128 * (j // 128)
        bias = call.slopes.double()[:, None] * x
    return torch.where(n < 0, HIDDEN, bias)


def _descale(tensor):
    if tensor.dtype is torch.int64:
        words = [struct.pack("<q", word)[:4] for word in tensor.tolist()]
        tensor = torch.tensor([struct.unpack("<f", word)[0] for word in words])
    return tensor.double()


def _sequences(call, kv_heads, size):
    """Each sequence's number, query count, keys and values, with the heads merged."""
    if not hasattr(call, "block_table"):
        lengths = _listed(call.seq_len)
        queries, keys = (
            lengths if torch.is_tensor(call.seq_len) and call.seq_len.dim() == 2 else (lengths, lengths)
        )
        for number, length in enumerate(keys):
            rows = slice(sum(keys[:number]), sum(keys[:number]) + length)
            yield number, queries[number], call.key[rows].flatten(1), call.value[rows].flatten(1)
        return
    key_cache = call.key if hasattr(call, "key") else call.key_cache
    if hasattr(call, "mla_vheadsize"):
        value_cache = key_cache[..., : call.mla_vheadsize]
    else:
        value_cache = call.value if hasattr(call, "value") else call.value_cache
    is_tiled = key_cache.dim() == 4 and key_cache.shape[2:] != (kv_heads, size)
    caches = [untiled(cache) if is_tiled else cache.flatten(2) for cache in (key_cache, value_cache)]
    for number, length in enumerate(_listed(call.context_lens)):
        if length:
            j, block = torch.arange(length), caches[0].shape[1]
            count = _listed(call.seq_len)[number] if hasattr(call, "seq_len") else 1
            yield number, count, *(cache[call.block_table[number, j // block], j % block] for cache in caches)


def reference(name, arguments):
    """The result of an op, given every argument by name, and how many of its rows are computed."""
    call = SimpleNamespace(**{_ALIASES.get(key, key): value for key, value in arguments.items()})
    heads, kv_heads = call.num_heads, call.num_kv_heads or call.num_heads
    size = call.query.shape[1:].numel() // heads
    kind, quant_type = _bias_kind(name, call), getattr(call, "quant_type", 0)
    result = getattr(call, "out", call.query).double().contiguous().clone()
    kv_head = torch.arange(heads) // (heads // kv_heads)
    row = 0
    for number, count, key, value in _sequences(call, kv_heads, size):
        length = len(key)
        if not length:
            row += count
            continue
        if quant_type == 1:
            key, value = key * _descale(call.k_descale), value * _descale(call.v_descale)
        key, value = (tokens.double().reshape(length, kv_heads, -1)[:, kv_head] for tokens in (key, value))
        for i in range(count):
            scores = (call.query[row].double().reshape(heads, size) * key).sum(-1).T * call.scale_value
            if quant_type == 3:
                scores = scores * call.k_descale.double()[:, None]
            scores += _bias(kind, call, sequence=number, row=row, i=i, p=length - count + i, length=length)
            powers = (scores - scores.amax(1, keepdim=True)).exp()
            weights = powers
            if quant_type == 3:
                weights = (127 * powers).half().double().round() / 127 * call.v_descale.double()[:, None]
            weights = weights / powers.sum(1, keepdim=True)
            result[row] = (weights.T[:, :, None] * value).sum(0).view(result.shape[1:])
            row += 1
    return result, row
