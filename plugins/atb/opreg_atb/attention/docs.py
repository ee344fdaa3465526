"""The attention ops' docs, put together from the parts that they share."""

from __future__ import annotations

_MATHS = """\
Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are."""

_PAGES = """\
Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
Trap: a sequence without keys keeps its table row but takes up no query, result or mask row."""

_CACHES = """\
key_cache, value_cache: [N, bs, Hk, D] and [N, bs, Hk, Dv], or both tiled for the 310P as [N, Hk*D/16, bs, 16]."""

_TABLE = "block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths."

_DECODE = f"""\
query: floats [T, H, D], a row for each sequence. out: [T or more, H, Dv], written. All floats share one dtype.
{_CACHES}
{_TABLE}"""

_CHUNKED = f"""\
query: floats [T, H, D]. out: [T or more, H, Dv], written. All floats share one dtype.
{_CACHES}
{_TABLE}
seq_len: the B query counts, none above its key length. Prefill chunks and decode steps may mix."""

_PREFIX = f"""\
query: floats [T, H, D] or [T, H*D]. out: the same shape, written. All floats share one dtype.
key_cache, value_cache: [N, bs, Hk, D] or [N, bs, Hk*D].
{_TABLE}
seq_len: the B query counts, none above its key length."""

_PACKED = """\
query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
    and all four may instead be 2-D, with the last two sizes merged."""

_LENGTHS = (
    "seq_len: int32 or int64 [B]; or [2, B], with the query counts in row 0 and the key counts in row 1."
)

_PLAIN = """\
A plain mask is [S, S] or [B, S, S], or tiled as [1 or B, S/16, S, 16], with S at least the longest length. Its
rows and columns count from the start of each sequence."""

_TRIANGLE = """\
A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys."""

_FLAGS = """\
Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1."""

_ALIBI = """\
Compressed ALiBi is always added. A table G [256, 256] is multiplied by slopes [H]. For the linear form G[a, b]
is a - b and for the square root form sqrt(a - b), with +inf for b > a. A strip [H, S, 128] holds the first 128
columns of the whole bias instead; slopes must then be given but are ignored.
Trap: these tables hold distances, so the slopes must be negative."""


def _doc(*paragraphs: str) -> str:
    return "\n\n".join(paragraphs)


def _workspace_query(op: str) -> str:
    return _doc(
        f"The scratch memory for a call of {op} with the same arguments.",
        "Returns a new 1-D uint8 tensor on query's device, to pass as `workspace` while capturing a graph. The\n"
        "portable kernel needs none, so it checks the shapes and returns an empty tensor.",
        "Trap: the schema marks out as written, but it is not touched, and no attention is computed.",
    )


PAGED_ATTENTION = _doc(
    "Attention for one new token of each sequence, over a paged cache.",
    f"{_DECODE}\nworkspace: scratch memory that never affects the result. Ascend overwrites it.",
    _MATHS,
    _PAGES,
)

PAGED_ATTENTION_V2 = _doc(
    "Attention for one new token of each sequence, over a paged cache, with optional ALiBi. Returns out.",
    f"""{_DECODE}
mask_type: 0 for none, or 2 to add mask: [B, H, 1, S] or [H, 1, S], with the slopes applied and S at least the
    longest length. With tiled caches it is [B*H or H, S/16, 16, 16], and row 0 of each matrix counts.
workspace: scratch memory that never affects the result. Ascend overwrites it.""",
    _MATHS,
    _PAGES,
    "Traps: value_cache and num_heads are required despite their defaults. Under mask_type 0 a mask is ignored.",
)

WORKSPACE = _workspace_query("_npu_paged_attention")
WORKSPACE_V2 = _workspace_query("_npu_paged_attention_v2")

PAGED_ATTENTION_MLA = _doc(
    "Attention for one new token of each sequence, over one paged cache that holds keys and values alike.",
    f"""\
query: floats [T, H, D]. out: [T or more, H, mla_vheadsize], written. All floats share one dtype.
key_cache: [N, bs, 1, D]. A key is a whole row, and its value is the first mla_vheadsize elements.
num_kv_heads: must be 1.
{_TABLE}""",
    _MATHS,
    _PAGES,
)

PAGED_ATTENTION_QUANT = _doc(
    "Attention for one new token of each sequence, over int8 paged caches.",
    f"""\
query: [T, H, D]. out: [T or more, H, Dv], written.
key_cache, value_cache: int8 [N, bs, Hk, D] and [N, bs, Hk, Dv], without zero points.
{_TABLE}
quant_type 1: query and out are floats of one dtype, and outdata_type is ignored. k_descale [Hk*D] and
    v_descale [Hk*Dv] scale each channel; they are float32, or int64 with a float32 in the low 32 bits.
quant_type 3: query is int8 too, and outdata_type names out's dtype: 1 for float16, 27 for bfloat16. Both
    descales are float32 [H], and k_descale covers query and key together. The weights are rounded to 127ths
    of the largest, but divided by their unrounded sum.""",
    _MATHS,
    _PAGES,
)

SPLITFUSE = _doc(
    "Chunked prefill over a paged cache, with a mask row for each query.",
    f"""{_CHUNKED}
mask: [T, S], or tiled as [1, S/16, T, 16], with S at least the longest key length. Row t is added to the
    scores of packed query t. Nothing else makes the op causal.""",
    _MATHS,
    _PAGES,
    "Traps: unlike the flash attention ops' masks, this one is added in bfloat16 too, so a 1 hides nothing; use\n"
    "-10000. In chunks of over 128 queries Ascend may skip keys far in the future, whatever the mask says.",
)

SPLITFUSE_V2 = _doc(
    "Chunked prefill over a paged cache, with a mask of fixed size.",
    f"{_CHUNKED}\nmask: a triangle. mask_type: 5 or None.",
    _MATHS,
    _PAGES,
    _TRIANGLE,
    _FLAGS,
)

QLENS = _doc(
    "Prefill after a cached prefix.", f"{_PREFIX}\nmask: a triangle.", _MATHS, _PAGES, _TRIANGLE, _FLAGS
)

PREFIX_V2 = _doc(
    "Prefill after a cached prefix, with optional ALiBi. Returns out.",
    f"""{_PREFIX}
mask_type: 3 for a triangle, 4 for linear ALiBi or 5 for square root ALiBi.
kernel_type: must be 1. num_heads: required despite its default.""",
    _MATHS,
    _PAGES,
    _TRIANGLE,
    _FLAGS,
    _ALIBI,
)


def _prefix_encoder(result: str) -> str:
    return _doc(
        "Prefill after a cached prefix, causal by default.",
        f"""\
query: floats [T, H, D] or [T, H*D]. {result}
key, value: the paged caches, [N, bs, Hk, D] or [N, bs, Hk*D], in query's dtype.
block_tables: int32 or int64 [B or more, W]. seqlen, kv_seqlen: the B query counts and key lengths.
mask_type: None or "mask_type_causal_mask" ignores mask and slopes; "mask_type_norm_compress" takes a triangle,
    "mask_type_alibi_compress" linear ALiBi and "mask_type_alibi_compress_sort" (so spelt) square root ALiBi.""",
        _MATHS,
        _PAGES,
        _TRIANGLE,
        _FLAGS,
        _ALIBI,
    )


PREFIX_ENCODER = _prefix_encoder("Returns a new tensor like it, whose spare rows are unspecified.")
PREFIX_ENCODER_OUT = _prefix_encoder("output: the same shape and dtype, written and returned.")

FLASH_ATTENTION = _doc(
    "Attention within packed sequences, under a mask.",
    f"{_PACKED}\n{_LENGTHS}\nmask: a plain mask. Nothing else makes the op causal.",
    _MATHS,
    _PLAIN,
    _FLAGS,
)

UNPAD = _doc("Bidirectional attention within packed sequences.", f"{_PACKED}\n{_LENGTHS}", _MATHS)

UNPAD_V2 = _doc(
    "Bidirectional attention within packed sequences, with a choice of kernel.",
    f"""{_PACKED}\n{_LENGTHS}
kernel_type: 0, None or 2, which on Ascend approximates the exponential. 1 is refused.""",
    _MATHS,
)

FLASH_ATTENTION_V2 = _doc(
    "Attention within packed sequences, under a mask or with ALiBi. Returns out.",
    f"""{_PACKED}
seq_len: the B lengths.
mask_type: 1 for a plain mask; 2 to add a whole ALiBi bias, [H, S, S] or [B, H, S, S]; 4 or 5 for linear or
    square root ALiBi; 6 for a left-aligned table (G[a, b] = b, or -inf for b > a) with positive slopes.
kernel_type: 0; 1 for float32 intermediates on Ascend; or 2 for an approximate exponential there.""",
    _MATHS,
    _PLAIN,
    f"{_FLAGS} Under kernel_type 1 every dtype holds flags.",
    _ALIBI,
    "Traps: mask and num_heads are required despite their defaults, and the default mask_type is ALiBi. Type 2\n"
    "hides keys in later tiles of 128 whatever the mask says, and reads a mask [H, S, 128] as a strip.",
)

FLASH_ATTENTION_V3 = _doc(
    "Attention within packed sequences, with a mask of fixed size.",
    f"{_PACKED}\n{_LENGTHS}\nmask: a triangle. mask_type: 3 or None.",
    _MATHS,
    _TRIANGLE,
    _FLAGS,
    "Trap: a mask of zeros gives bidirectional attention only up to 128 tokens.",
)
