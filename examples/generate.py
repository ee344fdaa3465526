"""Greedy text generation with a paged KV cache, on ops from three separately installed plugins.

Rotary embedding, cache writes, prefill and decode are ATB ops; every linear layer is a CATLASS matmul; the
norms are `npu::` ops. `transformers` only supplies the weights and the tokenizer.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu
from transformers import AutoModelForCausalLM, AutoTokenizer

import opreg_atb as atb
import opreg_catlass as catlass
import opreg_npu as npu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "What is the capital of France?",
    "In two sentences, explain why the sky is blue.",
    "Name a fruit.",
]
ARCHITECTURES = ("llama", "mistral", "qwen2")
BLOCK_SIZE = 16

Caches = list[tuple[Tensor, Tensor]]


class Linear:
    """One or more `nn.Linear` layers with the same input, as a single matmul."""

    def __init__(self, *layers: torch.nn.Linear) -> None:
        self.weight = torch.cat([layer.weight.detach() for layer in layers])
        self.bias = None if layers[0].bias is None else torch.cat([layer.bias.detach() for layer in layers])

    def __call__(self, x: Tensor) -> Tensor:
        product = catlass.basic_matmul(x, self.weight, x.dtype, transB=True)
        return product if self.bias is None else product + self.bias


class Layer:
    def __init__(self, source: Any) -> None:
        attention, mlp = source.self_attn, source.mlp
        self.attention_norm = source.input_layernorm.weight.detach()
        self.qkv = Linear(attention.q_proj, attention.k_proj, attention.v_proj)
        self.attention_out = Linear(attention.o_proj)
        self.mlp_norm = source.post_attention_layernorm.weight.detach()
        self.gate_and_up = Linear(mlp.gate_proj, mlp.up_proj)
        self.down = Linear(mlp.down_proj)


class PagedLlama:
    """Sequences are packed, one row per token, with no padding."""

    def __init__(self, source: Any, *, compiled: bool = False) -> None:
        config = self.config = source.config
        if config.model_type not in ARCHITECTURES or config.hidden_act != "silu":
            raise ValueError(f"this example runs {', '.join(ARCHITECTURES)} models, not {config.model_type}")
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_size = source.model.layers[0].self_attn.head_dim
        self.scale, self.epsilon = self.head_size**-0.5, config.rms_norm_eps
        self.embedding = source.model.embed_tokens.weight.detach()
        self.layers = [Layer(layer) for layer in source.model.layers]
        self.final_norm = source.model.norm.weight.detach()
        self.head = Linear(source.lm_head)
        self.rotary = source.model.rotary_emb
        self.step = self.decode
        if compiled:
            self.step = torch.compile(self.decode, backend="opreg", fullgraph=True)

    def prefill(self, tokens: Tensor, positions: Tensor, lengths: Tensor, state: State) -> Tensor:
        longest, dtype = int(lengths.max()), self.embedding.dtype
        # ATB reads a bfloat16 mask as flags, and adds any other to the scores.
        hidden = 1.0 if dtype == torch.bfloat16 else -torch.inf
        mask = torch.full((longest, longest), hidden, dtype=dtype).triu(1).to(tokens.device)

        def attend(q: Tensor, k: Tensor, v: Tensor, cache: tuple[Tensor, Tensor], out: Tensor) -> None:
            atb._npu_flash_attention(q, k, v, mask, lengths, self.scale, self.heads, self.kv_heads, out)

        sequences = torch.repeat_interleave(lengths).to(tokens.device)
        x = self.run_layers(tokens, sequences, positions, state, attend)
        return self.next_tokens(x[lengths.cumsum(0) - 1])

    def decode(self, tokens: Tensor, lengths: Tensor, state: State) -> Tensor:
        """`lengths` counts the given tokens too. It stays on the CPU, where ATB wants it."""

        def attend(q: Tensor, k: Tensor, v: Tensor, cache: tuple[Tensor, Tensor], out: Tensor) -> None:
            atb._npu_paged_attention(
                q, *cache, self.kv_heads, self.heads, self.scale, state.table, lengths, out
            )

        sequences = torch.arange(len(tokens), device=tokens.device)
        positions = (lengths - 1).to(tokens.device, torch.int64)
        return self.next_tokens(self.run_layers(tokens, sequences, positions, state, attend))

    def run_layers(
        self, tokens: Tensor, sequences: Tensor, positions: Tensor, state: State, attend: Callable[..., None]
    ) -> Tensor:
        slots = (state.table[sequences, positions // BLOCK_SIZE] * BLOCK_SIZE + positions % BLOCK_SIZE).int()
        widths = [count * self.head_size for count in (self.heads, self.kv_heads, self.kv_heads)]
        by_heads = len(tokens), -1, self.head_size
        x = self.embedding[tokens]
        residual, attended = torch.zeros_like(x), x.new_empty(len(x), widths[0])
        attended_heads = attended.view(by_heads)
        for layer, cache in zip(self.layers, state.caches, strict=True):
            x, _, residual = npu.npu_add_rms_norm(x, residual, layer.attention_norm, self.epsilon)
            q, k, v = map(Tensor.contiguous, layer.qkv(x).split_with_sizes(widths, 1))
            atb._npu_rotary_embedding(positions, q, k, self.head_size, state.cos_sin, True)
            q, k, v = q.view(by_heads), k.view(by_heads), v.view(by_heads)
            atb._npu_reshape_and_cache(k, v, *cache, slots)
            attend(q, k, v, cache, attended_heads)
            x = layer.attention_out(attended)
            x, _, residual = npu.npu_add_rms_norm(x, residual, layer.mlp_norm, self.epsilon)
            gate, up = layer.gate_and_up(x).chunk(2, 1)
            x = layer.down(silu(gate) * up)
        return x + residual

    def next_tokens(self, x: Tensor) -> Tensor:
        return self.head(npu.npu_rms_norm(x, self.final_norm, self.epsilon)[0]).argmax(dim=1)


class State:
    """The caches of one batch, the table of each sequence's blocks, and the rotary angles."""

    def __init__(self, model: PagedLlama, final_lengths: Sequence[int]) -> None:
        like, longest = model.embedding, max(final_lengths)
        if longest > (window := getattr(model.config, "sliding_window", None) or longest):
            raise ValueError(f"{longest} tokens exceed the model's sliding window of {window}")
        counts = [-(-length // BLOCK_SIZE) for length in final_lengths]
        blocks = torch.arange(sum(counts), dtype=torch.int32).split(counts)
        self.table = torch.nn.utils.rnn.pad_sequence(list(blocks), batch_first=True).to(like.device)
        shape = (sum(counts), BLOCK_SIZE, model.kv_heads, model.head_size)
        self.caches: Caches = [(like.new_zeros(shape), like.new_zeros(shape)) for _ in model.layers]
        cos, sin = model.rotary(like, torch.arange(longest, device=like.device)[None])
        half = model.head_size // 2
        self.cos_sin = torch.cat([cos[0, :, :half], sin[0, :, :half]], dim=1)


@torch.inference_mode()
def generate(
    model: PagedLlama, prompts: Sequence[Sequence[int]], new_tokens: int, stop: Collection[int] = ()
) -> list[list[int]]:
    """The greedy continuation of each prompt, up to and including its first token in `stop`."""
    if new_tokens < 1 or not all(prompts):
        raise ValueError("each prompt needs at least one token, and at least one new token must be asked for")
    device = model.embedding.device
    state = State(model, [len(prompt) + new_tokens for prompt in prompts])
    lengths = torch.tensor([len(prompt) for prompt in prompts], dtype=torch.int32)
    packed = torch.tensor([token for prompt in prompts for token in prompt], device=device)
    positions = torch.tensor([place for prompt in prompts for place in range(len(prompt))], device=device)

    tokens = model.prefill(packed, positions, lengths, state)
    answers = [[token] for token in tokens.tolist()]
    for _ in range(new_tokens - 1):
        if all(answer[-1] in stop for answer in answers):
            break
        # Finished sequences run on, so that the step's shapes never change.
        lengths = lengths + 1
        tokens = model.step(tokens, lengths, state)
        for answer, token in zip(answers, tokens.tolist(), strict=True):
            if answer[-1] not in stop:
                answer.append(token)
    return answers


def encode(tokenizer: Any, prompt: str) -> list[int]:
    if not tokenizer.chat_template:
        return tokenizer.encode(prompt)
    chat = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default=MODEL, help="a Llama-style model's name or folder")
    parser.add_argument("--max-new-tokens", type=int, default=48)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--dtype", choices=["float32", "float16", "bfloat16"], help="float32 on a CPU, else float16"
    )
    parser.add_argument("--compile", action="store_true", help='compile the decode step with backend="opreg"')
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype or ("float32" if options.device == "cpu" else "float16"))

    try:
        device = torch.device(options.device)
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        source = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(device)
        model = PagedLlama(source, compiled=options.compile)
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(1, f"Cannot run {options.model} on {options.device}: {error}\n")
    ends = source.generation_config.eos_token_id
    prompts = [encode(tokenizer, prompt) for prompt in options.prompts]

    start = time.perf_counter()
    try:
        answers = generate(model, prompts, options.max_new_tokens, ends if isinstance(ends, list) else [ends])
    except ValueError as error:
        parser.error(str(error))
    seconds = time.perf_counter() - start
    for prompt, answer in zip(options.prompts, answers, strict=True):
        print(f"> {prompt}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")
    print(f"{sum(map(len, answers))} tokens in {seconds:.1f} s")


if __name__ == "__main__":
    main()
