"""What a quick run of QLoRA on a Llama of 7 billion parameters costs.

    python benchmarks/qlora.py

It needs transformers, accelerate, peft and bitsandbytes. The checkpoint is a sparse file of zeros, which
takes no room. Prints samedevice's verdict, the seconds on the clock, and the largest process's peak memory.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

JOB = """
import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

quantization = BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.bfloat16,
)
model = AutoModelForCausalLM.from_pretrained(
    ".", quantization_config=quantization, device_map={"": 0}, attn_implementation="flash_attention_2",
    dtype=torch.bfloat16,
)
adapters = LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
model = get_peft_model(prepare_model_for_kbit_training(model), adapters)
samples = [dict.fromkeys(["input_ids", "labels"], torch.arange(1024))] * 50_000
arguments = TrainingArguments(
    "out", num_train_epochs=3, per_device_train_batch_size=4, gradient_accumulation_steps=4, bf16=True,
    optim="paged_adamw_8bit", eval_strategy="epoch", save_strategy="epoch", disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=samples, eval_dataset=samples[:500])
trainer.train()
assert trainer.state.global_step == 9_375
model.save_pretrained("adapter")
"""


def write_checkpoint(folder):
    config = LlamaConfig()  # its defaults are those of the model with 7 billion
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = LlamaForCausalLM(config).state_dict()
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, weight in weights.items():
        start, end = end, end + 2 * weight.numel()
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder)
        (folder / "train.py").write_text(JOB)
        command = [sys.executable, "-m", "samedevice", "run", "--quick", "--memory", "24GiB", "train.py"]
        start = time.monotonic()
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("the job failed")
        print(f"{time.monotonic() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
