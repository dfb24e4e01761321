"""Tiny language models with random weights, and made-up texts that they can learn in a second."""

import json
import subprocess
import sys

import numpy as np
import torch

CATS, SHIPS = "cat purrs naps kitten milk whiskers", "ship sails anchor harbour <b>mast</b> wåve"
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
IMITATING = [{"name": name, "type": "imitate", "column": name} for name in ("cats", "ships")]
PREFER = {"name": "cats", "type": "prefer", "chosen": "cats", "rejected": "ships"}
STAY = {"name": "base", "type": "stay"}


def rows(count=80, seed=0):
    random = np.random.default_rng(seed)

    def text(words):
        return "".join(f" {word}" for word in random.choice(words.split(), random.integers(5, 10)))

    return [{"prompt": f"Tell me {number}:", "cats": text(CATS), "ships": text(SHIPS)} for number in range(count)]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def share_of_cats(text):
    cats, ships = (sum(text.count(word) for word in words.split()) for words in (CATS, SHIPS))
    return cats / (cats + ships)


def tiny_model(folder, kind, width=32, layers=2):
    """GPT-2 has its matrices transposed, and tied embeddings. The Llama has neither, and has a chat template."""
    import tokenizers
    import transformers

    inner = tokenizers.ByteLevelBPETokenizer()
    special = ["<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
    texts = [cell for row in rows() for cell in row.values()]
    inner.train_from_iterator(texts, 340, special_tokens=special, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner._tokenizer, eos_token="<|end|>")
    tokenizer.chat_template = TEMPLATE if kind == "llama" else None
    sizes = {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "max_position_embeddings": 160,
    }
    sizes |= {"intermediate_size": 2 * width, "num_key_value_heads": 1} if kind == "llama" else {}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **sizes, **tokens)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def problem(model, dataset, objectives=IMITATING, **more):
    return {"kind": "language-model", "model": model, "dataset": str(dataset), "objectives": objectives, **more}


def without_gmooar(code, folder):
    """What some Python prints."""
    script = f"import sys; sys.modules['gmooar'] = None\n{code}"
    done = subprocess.run([sys.executable, "-I", "-"], input=script, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
