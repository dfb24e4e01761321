"""The pages about language models, run as printed."""

import re
import sys

import pytest

from tests.support import language
from tests.support.docs import block, run


@pytest.mark.long
def test_a_language_model(tiny_models, tmp_path):
    records = [{"prompt": row["prompt"], "technical": row["ships"], "plain": row["cats"]} for row in language.rows()]
    (tmp_path / "texts.jsonl").write_bytes(language.jsonl(records))
    code = block("docs/reference/language-models.md", "python").replace("distilbert/distilgpt2", tiny_models["llama"])
    assert run([sys.executable], code, tmp_path).strip()
    (weight,) = re.findall(r"\| plain \| imitate \| (\S+)", (tmp_path / "adapter" / "README.md").read_text())
    assert float(weight) > 0.5


@pytest.mark.long
def test_rewards_in_trl(tiny_models, tmp_path):
    code = block("docs/how-to/rewards.md", "python").replace(
        "HuggingFaceTB/SmolLM2-135M-Instruct", tiny_models["llama"]
    )
    assert "11 solutions after 3 steps" in run([sys.executable], code.replace("max_steps=100", "max_steps=3"), tmp_path)
    assert "| brief | reward |" in (tmp_path / "adapter" / "README.md").read_text()
