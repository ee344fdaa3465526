"""Paged caches, one token at a time."""

import torch


def stored(cache, slots, tokens, nz=False):
    """A float64 copy of `cache [blocks, block_size, ...]` with the tokens in their slots."""
    result, block_size = cache.double().contiguous().clone(), cache.shape[1]
    strip = 32 // cache.element_size()
    for slot, token in zip(slots, tokens, strict=True):
        if slot >= 0:
            block, row = divmod(slot, block_size)
            if nz:
                result[block].view(-1, block_size, strip)[:, row] = token.reshape(-1, strip)
            else:
                result[block, row] = token.reshape(cache.shape[2:])
    return result


def int8(values):
    return values.round().clamp(-128, 127)


def gathered(cache, table, lengths, offsets, result):
    result, block_size, tokens = result.clone(), cache.shape[1], []
    for row, length, offset in zip(table.tolist(), lengths, offsets, strict=True):
        for token in range(length):
            column = offset // block_size + token // block_size
            found = column < len(row) and 0 <= row[column] < len(cache)
            tokens.append(cache[row[column], token % block_size] if found else torch.zeros_like(cache[0, 0]))
    for place, token in enumerate(tokens[: len(result)]):
        result[place] = token
    return result
