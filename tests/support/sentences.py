"""Tiny text encoders with random weights, as transformers and sentence-transformers save them."""

import json

import torch

WORDS = "query passage : . I love it sent back very nice so warm Lovely , and cheap itchy Fits perfectly"


def tiny_transformer(folder, kind="bert"):
    """The BERT tells letter cases apart. The causal Llama has byte pairs, and pads with the token that ends a text."""
    import tokenizers
    import transformers

    if kind == "bert":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *dict.fromkeys(f"{WORDS} {WORDS.lower()}".split())]
        tokenizer = transformers.BertTokenizer({word: place for place, word in enumerate(words)}, do_lower_case=False)
    else:
        inner = tokenizers.ByteLevelBPETokenizer()
        inner.train_from_iterator([WORDS] * 2, 320, special_tokens=["<end>"], show_progress=False)
        inner.post_processor = tokenizers.processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 0)])
        ends = {"eos_token": "<end>", "pad_token": "<end>"}
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner._tokenizer, **ends)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"max_position_embeddings": 64, "vocab_size": len(tokenizer), "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **sizes)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        auto = transformers.AutoModel if kind == "bert" else transformers.AutoModelForCausalLM
        auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def hand_written(folder, **pooling):
    """A sentence encoder as most are published, with no need of the library, whose import is slow."""
    tiny_transformer(folder)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": place, "name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for place, (kind, path) in enumerate(paths.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    change_json(folder / "1_Pooling/config.json", word_embedding_dimension=16, **pooling)
    change_json(folder / "sentence_bert_config.json", max_seq_length=32, do_lower_case=False)
    return folder
