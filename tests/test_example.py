"""examples/generate.py gives the tokens that transformers gives."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch._dynamo.utils import counters

import opreg
from support.processes import run

SCRIPT = Path(__file__).parents[1] / "examples" / "generate.py"


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(SCRIPT))


def tiny_model(family="Llama", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 200}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, initializer_range=0.3, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.generation_config.eos_token_id = None
    return model


def expected_tokens(model, prompts, count):
    """One prompt at a time, so that padding plays no part."""
    inputs = [torch.tensor([prompt]) for prompt in prompts]
    return [
        model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)[
            0
        ].tolist()[ids.shape[1] :]
        for ids in inputs
    ]


def test_the_pretrained_model_across_a_block_boundary(example):
    tokenizer = transformers.AutoTokenizer.from_pretrained(example.MODEL)
    source = transformers.AutoModelForCausalLM.from_pretrained(example.MODEL, dtype=torch.float32)
    prompts = [example.encode(tokenizer, prompt) for prompt in example.PROMPTS[:2]]
    count = example.BLOCK_SIZE + 2

    answers = example.generate(example.PagedLlama(source), prompts, count, stop=[tokenizer.eos_token_id])

    assert len(prompts[0]) != len(prompts[1]) and len(answers[1]) == count
    assert answers == expected_tokens(source, prompts, count)
    assert "Paris" in tokenizer.decode(answers[0])


@pytest.mark.parametrize(
    ("family", "options"),
    [("Llama", {"head_dim": 32, "attention_bias": True}), ("Qwen2", {}), ("Mistral", {})],
)
def test_other_llama_style_models(example, family, options):
    source = tiny_model(family, **options)
    prompts = [[5], list(range(16)), list(range(30, 63))]
    assert example.generate(example.PagedLlama(source), prompts, 20) == expected_tokens(source, prompts, 20)


def test_the_compiled_step_makes_one_graph_for_200_tokens(example):
    source, prompts = tiny_model(), [[1, 2, 3], list(range(20))]
    torch.compiler.reset()
    counters.clear()
    answers = example.generate(example.PagedLlama(source, compiled=True), prompts, 200)
    assert counters["stats"]["unique_graphs"] == 1
    assert answers == expected_tokens(source, prompts, 200)


def test_all_seven_ops_are_used_and_no_other_matmul(example):
    model = example.PagedLlama(tiny_model())
    with torch.profiler.profile() as profile:
        example.generate(model, [[1, 2, 3]], 2)
    used = {event.name for event in profile.events() if event.cpu_parent is None}
    atb = ("rotary_embedding", "reshape_and_cache", "flash_attention", "paged_attention")
    others = ("catlass::basic_matmul", "npu::npu_add_rms_norm", "npu::npu_rms_norm")
    assert used & set(opreg.list_ops()) == {*others, *(f"atb::_npu_{name}" for name in atb)}
    assert not used & {"aten::linear", "aten::mm", "aten::scaled_dot_product_attention"}


def test_what_the_example_cannot_run_is_refused(example):
    with pytest.raises(ValueError, match="not qwen3"):
        example.PagedLlama(tiny_model("Qwen3"))
    with pytest.raises(ValueError, match="sliding window of 8"):
        example.generate(example.PagedLlama(tiny_model("Mistral", sliding_window=8)), [[1, 2]], 20)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the simulator needs torch 2.13")
def test_the_command_line_under_the_simulator():
    opreg_command = Path(sys.executable).with_name("opreg")
    arguments = ["--device", "npu", "--max-new-tokens", "10", "What is the capital of France?"]
    result = run([opreg_command, "simulate", SCRIPT, *arguments], env={"OPREG_STRICT": "1"})
    assert "Paris" in result.stdout
