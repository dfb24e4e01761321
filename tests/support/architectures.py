"""Small instances of real architectures, each with a batch. Their libraries load only when one is made."""

import warnings

import torch
from torch import nn
from torch.nn import functional

_random = torch.Generator().manual_seed(0)
IMAGES, ROWS = torch.randn(6, 3, 32, 32, generator=_random), torch.randn(6, 8, generator=_random)
SERIES = torch.randn(6, 5, 8, generator=_random)
TOKENS = {"input_ids": torch.randint(1, 40, (6, 7), generator=_random), "attention_mask": torch.ones(6, 7).long()}
TOKENS["attention_mask"][::2, -2:] = 0


def _torchvision(name, **options):
    import torchvision

    return torchvision.models.get_model(name, num_classes=3, **options)


def _timm(name, **options):
    import timm

    return timm.create_model(name, num_classes=3, **options)


def _transformers(model, config, **options):
    import transformers

    return getattr(transformers, model)(getattr(transformers, config)(**options))


def gpt2():
    sizes = {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    return _transformers("GPT2LMHeadModel", "GPT2Config", use_cache=False, **sizes)


_SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def llama():
    return _transformers("LlamaForCausalLM", "LlamaConfig", tie_word_embeddings=True, use_cache=False, **_SIZES)


def bert():
    return _transformers("BertForSequenceClassification", "BertConfig", **_SIZES)


def convnext():
    sizes = {"num_stages": 2, "hidden_sizes": [8, 12], "depths": [1, 1], "layer_scale_init_value": 0.5}
    return _transformers("ConvNextForImageClassification", "ConvNextConfig", **sizes)


def with_lora(network, **options):
    import peft

    return peft.get_peft_model(network, peft.LoraConfig(r=2, **options))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.cell = kind(8, 6, batch_first=True, **options)

    def forward(self, series):
        return self.cell(series)[0][:, -1]


class TiedAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(8, 4)

    def forward(self, rows):
        return functional.linear(self.encoder(rows).tanh(), self.encoder.weight.T)


def reused():
    layer = nn.Linear(8, 8)
    return nn.Sequential(layer, nn.Tanh(), layer)


def transposed():
    grouped = nn.ConvTranspose2d(4, 4, 3, groups=2)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.ReLU(), grouped, nn.ReLU(), nn.ConvTranspose2d(4, 2, 3, bias=False))


def weight_normed(norm):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.Sequential(norm(nn.Linear(8, 8)), nn.Tanh(), nn.Linear(8, 2))


ARCHITECTURES = {
    "torchvision MobileNetV3": (lambda: _torchvision("mobilenet_v3_small", width_mult=0.25), IMAGES),
    "torchvision SqueezeNet": (lambda: _torchvision("squeezenet1_1"), IMAGES),
    "timm EfficientNet, with fused norms": (lambda: _timm("test_efficientnet"), IMAGES),
    "timm ViT": (lambda: _timm("test_vit", img_size=32, depth=2), IMAGES),
    "transformers ConvNeXt": (convnext, IMAGES),
    "transformers GPT-2, tied": (gpt2, TOKENS),
    "transformers Llama, tied": (llama, TOKENS),
    "transformers BERT": (bert, TOKENS),
    "PEFT on GPT-2": (lambda: with_lora(gpt2(), task_type="CAUSAL_LM", fan_in_fan_out=True), TOKENS),
    "PEFT on BERT": (lambda: with_lora(bert(), task_type="SEQ_CLS"), TOKENS),
    "LSTM": (lambda: Recurrent(nn.LSTM, num_layers=2), SERIES),
    "GRU, both ways": (lambda: Recurrent(nn.GRU, bidirectional=True), SERIES),
    "torch's transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), SERIES),
    "tied autoencoder": (TiedAutoencoder, ROWS),
    "a layer used twice": (reused, ROWS),
    "transposed convolutions": (transposed, IMAGES),
    "weight norm": (lambda: weight_normed(nn.utils.parametrizations.weight_norm), ROWS),
    "weight norm by hook": (lambda: weight_normed(nn.utils.weight_norm), ROWS),
    "bfloat16": (lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)).bfloat16(), ROWS.bfloat16()),
}


def logits(output):
    return getattr(output, "logits", output).float()


def called(network, inputs):
    with torch.no_grad():
        return logits(network(**inputs) if isinstance(inputs, dict) else network(inputs))


APART = {
    "up": lambda out, _: (logits(out) - 1).square().mean(),
    "down": lambda out, _: (logits(out) + 1).square().mean(),
}
