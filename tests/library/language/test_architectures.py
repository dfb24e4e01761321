"""Models that are no plain transformer, and models in bfloat16. All are tiny, with random weights."""

import json
import shutil

import pytest
import torch
import transformers
from peft import PeftModel

import gmooar
from gmooar.language.losses import Texts
from gmooar.runtime.hub import fetch_model_files
from tests.support import language
from tests.support.tiers import long

TOKENS = torch.arange(4, 36).view(2, 16)
TEXT = {"vocab_size": 340, "hidden_size": 16, "num_hidden_layers": 2, "eos_token_id": 0, "pad_token_id": 1}
ATTENTION = TEXT | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "intermediate_size": 32}
VISION = {"hidden_size": 8, "intermediate_size": 8}
QWEN = ATTENTION | {"max_position_embeddings": 99, "layer_types": ["linear_attention", "full_attention"]}
QWEN |= {f"linear_{size}": 2 for size in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")}
CONFIGS = {
    "mamba": TEXT | {"state_size": 4},
    "mamba2": TEXT | {"state_size": 4, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 8},
    "falcon_h1": ATTENTION | {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 8},
    "gemma3": {
        "text_config": ATTENTION | {"max_position_embeddings": 99},
        "vision_config": VISION | {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "qwen3_5": {"text_config": QWEN, "vision_config": VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 16}},
}


def save_model(kind, tokenizer_folder, folder):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    takes_images = "vision_config" in CONFIGS[kind]
    auto = transformers.AutoModelForImageTextToText if takes_images else transformers.AutoModelForCausalLM
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)
    if takes_images:
        (folder / "preprocessor_config.json").write_text('{"do_resize": true}')
    return str(folder)


@pytest.mark.parametrize("kind", ["mamba", long("mamba2"), long("falcon_h1"), "gemma3", long("qwen3_5")])
def test_it_trains_and_writes_and_peft_loads_its_adapter(kind, tiny_models, texts, tmp_path):
    base = save_model(kind, tiny_models["llama"], tmp_path / "base")
    model = gmooar.fit(language.problem(base, texts, held_out_rows=2), steps=3, learning_rate=0.03, progress=False)
    model.save_adapter(tmp_path / "adapter", [0.7, 0.3])
    peft = PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    ours = model.predict(TOKENS, preference=[0.7, 0.3])
    torch.testing.assert_close(peft(input_ids=TOKENS).logits, ours, atol=1e-4, rtol=0)
    with peft.disable_adapter():
        assert (peft(input_ids=TOKENS).logits - ours).abs().max() > 1e-3
    prompt = torch.tensor([model.problem.format.encode_prompt("Tell me")])
    given = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}  # or the user's tag is taken for padding
    written = peft.generate(**given, min_new_tokens=1, max_new_tokens=4, eos_token_id=0)
    expected = model.problem.base.tokenizer.decode(written[0, prompt.shape[1] :], skip_special_tokens=True)
    assert model.generate("Tell me", preference=[0.7, 0.3], max_tokens=4, temperature=0) == expected
    assert "--max-lora-rank 32`" in (tmp_path / "adapter" / "README.md").read_text()  # for the rank 3 * 8
    if "vision_config" in CONFIGS[kind]:
        assert model.problem.base.context == 99 and not any("vis" in name for name in model.problem.base.matrices)
        assert "tokenizer.json" in fetch_model_files(base).list_relevant_files()


def test_a_model_that_writes_no_text_is_refused_before_its_weights_are_fetched(texts, tmp_path, monkeypatch):
    import huggingface_hub as hub

    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["T5ForConditionalGeneration"]}))
    listed = [{"rfilename": name} for name in ("config.json", "model.safetensors")]
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: hub.ModelInfo(id="made/up", siblings=listed))
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: pytest.fail("it fetched more than the config"))
    with pytest.raises(gmooar.InputError, match="is a T5ForConditionalGeneration, and no causal language model"):
        gmooar.fit(language.problem("made/up", texts), progress=False)


def test_in_bfloat16_the_divergence_and_the_margin_are_those_of_float32(tiny_models, texts, tmp_path):
    # As in GPT-2, all logits lie near -100, where bfloat16 counts in halves.
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_models["gpt2"])
    with torch.no_grad():
        network.lm_head.weight[:, 0], network.transformer.ln_f.bias[0] = 1, -100
    network.bfloat16().float().save_pretrained(shutil.copytree(tiny_models["gpt2"], tmp_path / "base"))
    problem = language.problem(str(tmp_path / "base"), texts, [language.PREFER, language.STAY], held_out_rows=4)
    model = gmooar.fit(problem, steps=2, progress=False)
    problem, adapters, near_base = model.problem, model.conditioned.network, torch.tensor([[0.01, 0.99]])
    examples = [(0, each) for each in problem._tokens["validation"][0]]

    def train(in_float32=None):
        batch = Texts(problem.base, problem.spec.objectives, examples, in_float32)
        return problem.compute_losses(adapters, near_base, batch)[0, 1].item()

    expected = problem.evaluate(adapters, near_base, "validation")
    problem.base.model.bfloat16()
    found = problem.evaluate(adapters, near_base, "validation")
    torch.testing.assert_close(found.objectives, expected.objectives, atol=1e-6, rtol=0)
    torch.testing.assert_close(found.metrics["cats.margin"], expected.metrics["cats.margin"], atol=1e-5, rtol=0)
    assert train() < train("nothing") / 5
