"""Attention for training in float64, one sequence at a time, and seeded calls to hold against it."""

import random
from itertools import accumulate
from types import SimpleNamespace

import torch

LARGEST = torch.finfo(torch.float32).max
TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
TRAINED = ("query", "key", "value", "query_rope", "key_rope", "sink")


def sequences(tensor, layout, heads, lengths):
    """A list of [heads, length, width]."""
    if layout == "TND":
        return [part.transpose(0, 1) for part in tensor[: sum(lengths)].split(lengths)]
    if layout == "BNSD":
        return list(tensor)
    tensor = tensor.transpose(0, 1) if layout == "SBH" else tensor
    return list((tensor if layout == "BSND" else tensor.unflatten(2, (heads, -1))).transpose(1, 2))


def laid_out(parts, layout, rows):
    if layout == "TND":
        packed = torch.cat(parts, 1).transpose(0, 1)
        return torch.cat([packed, packed.new_zeros(rows - len(packed), *packed.shape[1:])])
    stacked = torch.stack(parts)
    if layout == "BNSD":
        return stacked
    stacked = stacked.transpose(1, 2)
    return {"BSND": stacked, "BSH": stacked.flatten(2), "SBH": stacked.flatten(2).transpose(0, 1)}[layout]


def visible(call, number, queries, keys):
    mask, mode = call.get("atten_mask"), call.get("sparse_mode", 0)
    if mask is None:
        return torch.ones(queries, keys, dtype=torch.bool)
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries if mode > 2 else 0)
    if mode in (2, 3):
        return ahead <= 0
    band = (-ahead <= call.get("pre_tokens", 2**31)) & (ahead <= call.get("next_tokens", 2**31))
    if mode == 4:
        return band
    shown = (mask[number % len(mask)] if mask.dim() == 4 else mask[:queries, :keys]) == 0
    return shown & band if mode == 0 else shown


def attention(case, call, stream=None):
    """The output and both statistics, for `_v2`'s keywords in `call`."""
    layout, heads, scale = call["input_layout"], call["head_num"], call["scale"]

    def by_query(name):
        return sequences(call[name].double(), layout, heads, case.queries)

    def by_key(name):
        parts = sequences(call[name].double(), layout, case.kv_heads, case.keys)
        return [part.repeat_interleave(heads // case.kv_heads, 0) for part in parts]

    bits = [] if stream is None else [byte >> bit & 1 for byte in stream.tolist() for bit in range(8)]
    outputs, peaks, totals = [], [], []
    for number, (q, k, v) in enumerate(zip(by_query("query"), by_key("key"), by_key("value"), strict=True)):
        scores = scale * q @ k.mT
        if "query_rope" in call:
            scores = scores + scale * by_query("query_rope")[number] @ by_key("key_rope")[number].mT
        if "pse" in call:
            pse = call["pse"][number % len(call["pse"])].double()
            scores = scores + (scale * pse if call.get("pse_type", 1) else pse)
        scores = scores.masked_fill(~visible(call, number, *scores.shape[1:]), -torch.inf)
        sink = call["sink"].double() if "sink" in call else torch.full((heads,), -torch.inf)
        every = torch.cat([scores, sink[:, None, None].expand(-1, q.shape[1], 1)], 2)
        peak = every.detach().amax(2, keepdim=True).clamp(min=-LARGEST)
        weights = (every - peak).exp()
        total = weights.sum(2, keepdim=True)
        total = torch.where(total == 0, LARGEST, total)
        weights = weights[..., :-1] / total
        if stream is not None:
            kept, bits = bits[: weights.numel()], bits[weights.numel() :]
            weights = weights * torch.tensor(kept).view(weights.shape) / call["keep_prob"]
        outputs.append(weights @ v)
        peaks.append(peak.expand(-1, -1, 8) * bool(k.shape[1]))
        totals.append(total.expand(-1, -1, 8) * bool(k.shape[1]))

    rows = len(call["query"])

    def statistics(parts):
        if layout == "TND" and not call.get("softmax_layout"):
            parts = [part.reshape(-1, heads, 8).transpose(0, 1) for part in parts]
        return laid_out(parts, "TND" if layout == "TND" else "BNSD", rows)

    return laid_out(outputs, layout, rows), statistics(peaks), statistics(totals)


def random_case(seed, form="_v2", dtype=torch.float32, longest=9, layout=None):
    """A call in `_v2`'s names that `form` can take, with strided tensors and NaN in the padding rows."""
    pick, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    layout = layout or pick.choice(["BSH", "SBH", "BSND", "BNSD", "TND", "TND"])
    batch, kv_heads, width = pick.randint(1, 4), pick.randint(1, 3), pick.choice([1, 4, 7])
    heads = kv_heads * pick.randint(1, 3)
    if layout == "TND":
        pairs = [(pick.randint(0, longest), pick.randint(0, longest)) for _ in range(2)]
        queries, keys = map(list, zip(*pick.choices(pairs, k=batch), strict=True))
    else:
        queries, keys = [pick.randint(1, longest)] * batch, [pick.randint(1, longest)] * batch
    padding = pick.choice([0, 2])

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    def tokens(count, lengths, size):
        tensor = laid_out([normal(count, length, size) for length in lengths], layout, sum(lengths) + padding)
        if layout == "TND":
            tensor[sum(lengths) :] = torch.nan
        return pick.choice([tensor, tensor.contiguous(), torch.stack([tensor, tensor], -1)[..., 0]])

    call = {
        "query": tokens(heads, queries, width),
        "key": tokens(kv_heads, keys, width),
        "value": tokens(kv_heads, keys, pick.choice([width, 3])),
        "head_num": heads,
        "input_layout": layout,
        "scale": pick.choice([0.4, 1.0, -0.3]),
        "sparse_mode": pick.randint(0, 4),
        "pre_tokens": pick.choice([0, 2, -1, longest // 2, 2**63 - 1]),
        "next_tokens": pick.choice([0, 0, 3, -2, 2**63 - 1]),
        "keep_prob": pick.choice([1.0, 1.0, 0.7]),
    }
    corner = max(queries), max(keys)
    if layout == "TND":
        off = [0] * pick.randint(0, 1)
        call["actual_seq_qlen"], call["actual_seq_kvlen"] = (
            [*accumulate(one), *off] for one in (queries, keys)
        )
        call["softmax_layout"] = pick.choice(["", "TND"])
    elif pick.random() < 0.4:
        size, rows = pick.choice([(batch, corner[0]), (1, corner[0]), (batch, 1)])
        call["pse"] = normal(size, heads, rows, corner[1])
    if pick.random() < 0.85:
        leading = () if layout == "TND" else pick.choice([(), (1, 1), (batch, 1), (batch, heads)])
        explicit = (normal(*leading, *corner) > 0.3).to(pick.choice([torch.bool, torch.uint8]))
        call["atten_mask"] = TRIANGLE if call["sparse_mode"] > 1 else explicit
    if pick.random() < 0.3:
        call["sink"] = normal(heads).float()
    if form == "_v2":
        call["pse_type"] = pick.randint(0, 1)
        if pick.random() < 0.4:
            call["query_rope"], call["key_rope"] = tokens(heads, queries, 2), tokens(kv_heads, keys, 2)
    return SimpleNamespace(queries=queries, keys=keys, kv_heads=kv_heads), call


def spelt_for(form, call):
    if form != "_v2":
        call = {name.replace("tokens", "tockens"): value for name, value in call.items()}
    if form == "_v3":
        call = {name: torch.tensor(value) if "actual" in name else value for name, value in call.items()}
    return call
