"""vLLM's greedy tokens in float16, with the chip's limits on, equal those of transformers in float32."""

import copy
import json
import socket
from http.client import HTTPConnection

import pytest
import torch
import transformers
import vllm_models as models
from generate import MODEL, SETTINGS
from vllm_launch import assert_ends_cleanly, generated, launched, members_of, wait_until

in_both_modes = pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])

# Logits reach 32, where float16 moves in steps of 0.03.
CLEAR_LEAD = 0.1
TEXT = (
    "A lighthouse stands on the rocks at the mouth of the harbour. Its keeper climbs the stairs each evening, "
    "trims the lamp and writes the weather in a book. Ships that pass in the night count the seconds between "
    "the flashes, and so learn which coast they have reached. In winter the supply boat comes once a month, "
    "bringing oil, flour, letters and newspapers that are weeks old. The keeper reads them in order, one a day, "
    "so that the world seems to move at its usual pace. When fog hides the light he sounds a horn instead, "
    "twice a minute, until the wind turns and the air clears again. His daughter, who studies engineering in "
    "the city, has told him that a machine will soon do all of this, and that he should think about where he "
    "would like to live afterwards."
)


@pytest.fixture(scope="module")
def smollm():
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT).input_ids
    prompts = [ids[start:][:length] for start, length in enumerate(models.PROMPT_LENGTHS, 1)]
    assert tuple(map(len, prompts)) == models.PROMPT_LENGTHS
    reference = models.load(MODEL)
    answers = models.greedy_tokens(reference, prompts)
    for prompt, answer in zip(prompts, answers, strict=True):
        best, second = models.logits_along(reference, prompt, answer).topk(2).values.T
        assert (best - second).min() > CLEAR_LEAD, "this prompt leads to a tie that float16 cannot settle"
    return prompts, answers


@pytest.fixture
def check_tiny(tmp_path):
    def check(name, **options):
        folder, prompts = models.save_tiny(name, tmp_path / "model"), models.random_prompts()
        expected = models.greedy_tokens(models.load(folder), prompts)
        assert generated(tmp_path, folder, prompts, **options) == expected

    return check


@in_both_modes
def test_smollm(tmp_path, smollm, eager):
    prompts, expected = smollm
    assert generated(tmp_path, MODEL, prompts, enforce_eager=eager) == expected


@in_both_modes
def test_mixture_of_experts(check_tiny, eager):
    check_tiny("qwen3-moe", enforce_eager=eager)


@in_both_modes
@pytest.mark.parametrize("split_experts", [False, True], ids=["tensor", "expert"])
def test_two_ranks(check_tiny, split_experts, eager):
    check_tiny("qwen3-moe", enforce_eager=eager, tensor_parallel_size=2, enable_expert_parallel=split_experts)


def assert_best_but_for_rounding(reference, dtype, prompts, answers):
    """Each token is the reference's best, to within what the reference's own logits move by in that dtype."""
    narrow = copy.deepcopy(reference)
    for parameter in narrow.parameters():
        parameter.data = parameter.data.to(dtype)
    for prompt, answer in zip(prompts, answers, strict=True):
        logits = models.logits_along(reference, prompt, answer)
        noise = (logits - models.logits_along(narrow, prompt, answer)).abs().max()
        assert noise < logits.std() / 4
        assert (logits.amax(-1) - logits[range(models.NEW_TOKENS), answer]).max() <= noise


@in_both_modes
def test_latent_attention(tmp_path, eager):
    """In float16, vllm-ascend's chunked prefill gathers the cache into a bfloat16 buffer, which the op refuses."""
    folder = models.save_tiny("deepseek", tmp_path / "model", torch.bfloat16)
    prompts = models.random_prompts()
    answers = generated(tmp_path, folder, prompts, enforce_eager=eager, dtype="bfloat16")
    assert_best_but_for_rounding(models.load(folder), torch.bfloat16, prompts, answers)


@in_both_modes
def test_w8a8(tmp_path, eager):
    """Rounding activations to int8 magnifies float16's last bit, so near ties go either way."""
    folder, prompts = models.save_tiny("qwen3", tmp_path / "model"), models.random_prompts()
    reference = models.quantise_to_w8a8(folder)
    answers = generated(tmp_path, folder, prompts, enforce_eager=eager, quantization="ascend")
    assert_best_but_for_rounding(reference, torch.float16, prompts, answers)


def test_the_server_completes_and_shuts_down(tmp_path, smollm):
    prompts, expected = smollm
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    flags = [
        f"--{name.replace('_', '-')}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in (SETTINGS | {"host": "127.0.0.1", "port": port}).items()
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    request = {"prompt": tokenizer.decode(prompts[2]), "max_tokens": models.NEW_TOKENS, "temperature": 0}
    with launched(tmp_path, "vllm", "serve", MODEL, "--enforce-eager", *flags) as server:
        wait_until(lambda: server.poll() is not None or "startup complete" in (tmp_path / "log").read_text())
        assert server.poll() is None
        sockets = [one for member in members_of(server) for one in member.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        connection = HTTPConnection("127.0.0.1", port, timeout=300)
        connection.request(
            "POST", "/v1/completions", json.dumps(request), {"Content-Type": "application/json"}
        )
        answer = json.load(connection.getresponse())
        connection.close()
        assert answer["choices"][0]["text"] == tokenizer.decode(expected[2])
        server.terminate()
        assert_ends_cleanly(server)
