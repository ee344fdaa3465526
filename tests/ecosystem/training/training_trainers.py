"""Jobs for transformers, peft and trl. The npu takes `flash_attention_2`, and the CPU torch's attention."""

from functools import partial
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models
from training_kit import SIZES, continuations, gradients, run_jobs, tiny_model, token_rows
from transformers import PreTrainedTokenizerFast, Trainer, TrainingArguments

EXAMPLES = [{"input_ids": row, "labels": row} for row in token_rows(4).tolist()]


def model_for(device, family):
    return tiny_model(family, attn_implementation="flash_attention_2" if device == "npu" else "sdpa")


def settings(device, folder):
    return {
        "output_dir": folder,
        "use_cpu": device == "cpu",
        "max_steps": 4,
        "per_device_train_batch_size": 2,
        "learning_rate": 1e-2,
        "logging_steps": 1,
        "save_steps": 2,
        "report_to": "none",
        "disable_tqdm": True,
    }


def history(trainer, device, **options):
    trainer.train(**options)
    assert trainer.model.device.type == device
    steps = [entry for entry in trainer.state.log_history if "loss" in entry]
    return {key: torch.tensor([float(step[key]) for step in steps]) for key in ("loss", "grad_norm")}


def lora(family, device):
    def train(folder, **options):
        model = model_for(device, family)
        torch.manual_seed(0)
        model = get_peft_model(model, LoraConfig(r=4, target_modules=["q_proj", "v_proj", "o_proj"]))
        arguments = TrainingArguments(**settings(device, folder), bf16=True, gradient_checkpointing=True)
        return history(Trainer(model, arguments, train_dataset=EXAMPLES), device, **options)

    with TemporaryDirectory() as folder:
        whole = train(folder)
        resumed = train(folder, resume_from_checkpoint=f"{folder}/checkpoint-2")
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    return whole


def fused_adamw(device):
    optim, expected = (
        ("adamw_torch_npu_fused", "NpuFusedAdamW") if device == "npu" else ("adamw_torch", "AdamW")
    )
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(**settings(device, folder), optim=optim, weight_decay=0.1)
        trainer = Trainer(model_for(device, "Llama"), arguments, train_dataset=EXAMPLES)
        result = history(trainer, device)
    assert type(trainer.optimizer.optimizer).__name__ == expected
    return result


def flash_attention(family, device):
    """Padding takes transformers to the packed layout, in training and in decoding."""
    model, tokens = model_for(device, family).to(device), token_rows().to(device)
    tokens[1, 7:] = 0
    loss = model(tokens, attention_mask=tokens != 0, labels=tokens.masked_fill(tokens == 0, -100)).loss
    loss.backward()
    return {"loss": loss.detach().cpu(), "gradients": gradients(model), "tokens": continuations(model)}


def trl_sft(device):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    words = models.WordLevel({f"w{index}": index for index in range(SIZES["vocab_size"])}, unk_token="w1")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="w0", eos_token="w2")
    data = Dataset.from_list([{"input_ids": row[: 6 + i]} for i, row in enumerate(token_rows().tolist())])
    with TemporaryDirectory() as folder:
        on_npu = dict.fromkeys(["activation_offloading", "padding_free"], device == "npu")
        arguments = SFTConfig(**settings(device, folder), **on_npu, bf16=False, max_length=None)
        trainer = SFTTrainer(
            model_for(device, "Qwen3"), arguments, train_dataset=data, processing_class=tokenizer
        )
        return history(trainer, device)


if __name__ == "__main__":
    run_jobs(
        {
            "lora_dense": partial(lora, "Qwen3"),
            "lora_moe": partial(lora, "Qwen3Moe"),
            "fused_adamw": fused_adamw,
            "flash_attention_dense": partial(flash_attention, "Qwen3"),
            "flash_attention_moe": partial(flash_attention, "Qwen3Moe"),
            "trl_sft": trl_sft,
        }
    )
