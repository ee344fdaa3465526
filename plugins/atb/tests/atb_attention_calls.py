"""Builds calls of the ATB attention ops, as dicts with every argument by name."""

import random

import torch
from atb_attention_reference import ENCODER_MASKS, HIDDEN

import opreg
from opreg_atb.attention.ops import family
from opreg_core.targets import resolve

DECLARED = {op.name.removeprefix("atb::"): op for op in family.ops}
ATTENDING = [name for name in DECLARED if "workspace" not in name]


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(opreg.get_op(f"atb::{packet}"), variant or "default")


def by_name(name, args, kwargs):
    """Every argument of the overload; other keywords are dropped."""
    slots = overload(name)._schema.arguments
    given = dict(zip((slot.name for slot in slots), args, strict=False)) | kwargs
    return {slot.name: given.get(slot.name, slot.default_value) for slot in slots}


def samples(name):
    return [by_name(name, sample.args, sample.kwargs) for sample in resolve(DECLARED[name].samples)()]


def written(call):
    return call.get("out", call.get("output"))


def tiled(matrices):
    rows, columns = matrices.shape[-2:]
    padded = torch.nn.functional.pad(matrices, (0, -columns % 16, 0, -rows % 16))
    return torch.stack(padded.split(16, -1), 1)


class RandomCall:
    """A valid call with every kind of padding, odd sizes and strided tensors."""

    def __init__(self, name, seed):
        self.name, self.choose = name, random.Random(f"{name} {seed}").choice
        self.generator = torch.Generator().manual_seed(seed)
        choose = self.choose
        self.is_decode = "paged" in name and "splitfuse" not in name
        self.is_prefix = "prefix" in name or "qlens" in name
        self.is_packed = "flash" in name and not self.is_prefix
        self.dtype = choose([torch.float16, torch.bfloat16, torch.float32])
        self.heads, self.kv_heads = (4, 1) if "mla" in name else choose([(1, 1), (4, 2), (3, 3), (6, 1)])
        self.is_tiled = "paged" in name and not name.endswith(("mla", "quant")) and choose([0, 0, 1])
        self.size = choose([16, 32] if self.is_tiled else [5, 16, 24])
        self.value_size = self.size if self.is_tiled or self.is_prefix else choose([self.size, self.size, 4])

        self.keys = [choose([0, 1, 2, 17, 17, 40, 40, 128, 129, 290]) for _ in range(choose([1, 2, 4]))]
        self.queries = self.keys
        self.two_rows = self.is_packed and not name.endswith((".out", "v3")) and choose([0, 1])
        if self.is_decode:
            self.queries = [1] * len(self.keys)
        elif self.two_rows or not self.is_packed:
            self.queries = [min(choose([0, 1, 1, 7, 35, 140]), keys or 3) for keys in self.keys]
        self.longest = max(*self.keys, *self.queries, 1) + choose([0, 3])
        self.rows = sum(q for q, k in zip(self.queries, self.keys, strict=True) if k or self.is_packed)

    def draw(self, *shape, dtype=None):
        if dtype is torch.int8:
            return torch.randint(-128, 128, shape, generator=self.generator, dtype=dtype)
        return torch.randn(shape, generator=self.generator).to(dtype or self.dtype)

    def strided(self, tensor):
        if not torch.is_tensor(tensor):
            return tensor
        form = self.choose(["as it is", "as it is", "spaced rows", "spaced elements", "transposed"])
        if form == "transposed":
            return tensor.transpose(0, -1).contiguous().transpose(0, -1)
        dim = 1 if form == "spaced rows" else -1
        return tensor if form == "as it is" else torch.stack([tensor, tensor], dim).select(dim, 1)

    def arguments(self):
        choose, name = self.choose, self.name
        call = {"num_heads": self.heads, "num_kv_heads": self.kv_heads, "scale_value": 0.3}
        if self.heads == self.kv_heads:
            call["num_kv_heads"] = choose([0, self.heads])
        rows = self.rows + choose([0, 2])
        call["query"] = self.draw(rows, self.heads, self.size)
        spare = choose([0, 1]) if "paged" in name else 0
        call["out"] = torch.full((rows + spare, self.heads, self.value_size), 7.0, dtype=self.dtype)
        call |= self.packed() if self.is_packed else self.paged()
        call |= self.quantised(call) if "quant" in name else self.mask()
        if "paged" not in name and choose([0, 1]):
            for key in ("query", "out", "key", "value") if self.is_packed else ("query", "out"):
                call[key] = call[key].flatten(1)
        for key in ("seq_len", "context_lens"):
            if key in call and not (name.endswith(".out") or "encoder" in name):
                call[key] = torch.tensor(call[key], dtype=choose([torch.int32, torch.int64]))
        call = {key: self.strided(value) for key, value in call.items()}
        if "encoder" in name:
            call["mask_type"] = {number: word for word, number in ENCODER_MASKS.items()}.get(
                call["mask_type"]
            )
            ours = "key_cache value_cache block_table seq_len context_lens num_heads scale_value num_kv_heads"
            return by_name(
                name, [call[key] for key in ["query", *ours.split()]], call | {"output": call["out"]}
            )
        return by_name(name, (), call | {"mla_vheadsize": self.value_size})

    def packed(self):
        rows = sum(self.keys) + self.choose([0, 1])
        key, value = (self.draw(rows, self.kv_heads, size) for size in (self.size, self.value_size))
        key[sum(self.keys) :] = value[sum(self.keys) :] = torch.nan
        return {
            "key": key,
            "value": value,
            "seq_len": [self.queries, self.keys] if self.two_rows else self.keys,
        }

    def paged(self):
        block = self.choose([16, 128] if self.is_tiled else [3, 16, 128])
        width = self.longest // block + 2
        table = torch.randperm((len(self.keys) + 1) * width, generator=self.generator).view(-1, width).int()
        unused = torch.ones(table.numel(), block, dtype=torch.bool)
        for row, length in zip(table, [*self.keys, 0], strict=True):
            unused[row[torch.arange(length) // block], torch.arange(length) % block] = False
            row[-(-length // block) :] = self.choose([-1, 0, 10**6])
        call = {"block_table": table, "context_lens": self.keys, "seq_len": self.queries}
        for key, size in (("key_cache", self.size), ("value_cache", self.value_size)):
            cache = self.draw(
                *unused.shape, self.kv_heads, size, dtype=torch.int8 if "quant" in self.name else None
            )
            if cache.is_floating_point():
                cache[unused] = torch.nan
            if self.is_prefix and self.choose([0, 1]):
                cache = cache.flatten(2)
            call[key] = tiled(cache.flatten(2)) if self.is_tiled else cache
        return call

    def quantised(self, call):
        def descale(count, middle):
            return (torch.rand(count, generator=self.generator) + 0.5) * middle

        if self.dtype is not torch.float32 and self.choose([0, 1]):
            return {
                "query": self.draw(*call["query"].shape, dtype=torch.int8),
                "quant_type": 3,
                "outdata_type": 1 if self.dtype is torch.float16 else 27,
                "k_descale": descale(self.heads, 2e-4),
                "v_descale": descale(self.heads, 0.01),
            }
        descales = [descale(self.kv_heads * size, 0.01) for size in (self.size, self.value_size)]
        if self.choose([0, 1]):
            descales = [tensor.view(torch.int32).long() + (5 << 40) for tensor in descales]
        return {"quant_type": 1, "outdata_type": -1, "k_descale": descales[0], "v_descale": descales[1]}

    def arbitrary(self, *shape, flags=False, dtype=None):
        """Any values, but the first column stays visible."""
        hidden = (self.draw(*shape) > 0.5) & (torch.arange(shape[-1]) > 0)
        if flags:
            return hidden.to(dtype or self.dtype)
        return self.draw(*shape).masked_fill(hidden, self.choose([HIDDEN, -10000]))

    def mask(self):
        choose, name, size, batch = self.choose, self.name, self.longest, len(self.keys)
        if name.endswith("splitfuse"):
            mask = self.arbitrary(self.rows + choose([0, 1]), size)
            return {"mask": tiled(mask[None]) if choose([0, 1]) else mask}
        if name == "_npu_paged_attention_v2.out":
            mask = self.arbitrary(*choose([(), (batch,)]), self.heads, 1, size)
            return {
                "mask": tiled(mask.view(-1, 1, size)) if self.is_tiled else mask,
                "mask_type": choose([0, 2, 2]),
            }
        if name == "_npu_flash_attention":
            return self.plain(kernel_type=0)
        if name.endswith(("v3", "qlens", "splitfuse_v2")):
            return {"mask": self.triangle()}
        if name == "_npu_flash_attention_v2.out":
            kind = choose([1, 1, 2, 2, 4, 5, 6])
        elif self.is_prefix:
            kind = choose([0, 3, 4, 5] if "encoder" in name else [3, 4, 5])
        else:
            return {}
        if kind == 1:
            return self.plain(kernel_type=choose([0, 1, 2]))
        if kind == 2:
            return {"mask": self.arbitrary(*choose([(), (batch,)]), self.heads, size, size), "mask_type": 2}
        return {"mask": self.triangle(), "mask_type": kind} if kind < 4 else self.alibi(kind)

    def plain(self, kernel_type):
        dtype = self.choose([self.dtype] * 6 + [torch.bool, torch.int8, torch.uint8])
        flags = kernel_type == 1 or dtype not in (torch.float16, torch.float32)
        mask = self.arbitrary(
            self.choose([1, len(self.keys)]), self.longest, self.longest, flags=flags, dtype=dtype
        )
        return {"mask": self.choose([mask, mask[0], tiled(mask)]), "mask_type": 1, "kernel_type": kernel_type}

    def triangle(self):
        flags = self.dtype is torch.bfloat16
        hidden = 1 if flags else self.choose([HIDDEN, -10000])
        standard = torch.full((128, 128), hidden, dtype=self.dtype).triu(1)
        mask = self.choose(
            [standard, standard, torch.zeros_like(standard), self.arbitrary(128, 128, flags=flags)]
        )
        return self.choose([mask, mask[None, None], tiled(mask[None])])

    def alibi(self, kind):
        slopes = torch.rand(self.heads, generator=self.generator) * 0.03 + 0.001
        if kind != 6 and self.choose([0, 1]):
            return {
                "mask": self.arbitrary(self.heads, self.longest, 128),
                "slopes": slopes,
                "mask_type": kind,
            }
        a, b = torch.arange(256.0)[:, None], torch.arange(256.0)
        table = {4: a - b, 5: (a - b).sqrt(), 6: b.expand(256, 256)}[kind]
        table = table.masked_fill(b > a, HIDDEN if kind == 6 else self.choose([torch.inf, 60000]))
        return {"mask": table.to(self.dtype), "slopes": slopes if kind == 6 else -slopes, "mask_type": kind}
