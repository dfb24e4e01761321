"""The pages about language models, run as printed, on tiny base models."""

import re
import sys

import pytest

from gmooar.language.spec import LanguageModelSpec, PreferSpec, StaySpec
from tests.support.docs import block, run


def test_the_objectives_of_preference_pairs():
    names = {}
    exec(block("docs/reference/language-models.md", "python"), names)
    spec = LanguageModelSpec(model="any", dataset="pairs.csv", objectives=names["objectives"])
    assert [type(objective) for objective in spec.objectives] == [PreferSpec, StaySpec]


@pytest.mark.long
def test_the_tutorial(tiny_models, tmp_path):
    code = block("docs/tutorials/language-model.md", "python").replace("distilbert/distilgpt2", tiny_models["gpt2"])
    output = run([sys.executable], code, tmp_path)
    assert "5 solutions after 40 steps" in output and len(re.findall("of 8 casual", output)) == 5
    first, *_, last = re.findall(r"^[01]\.\d\d, [01]\.\d\d +([\d.,]+) \(.*?\) +([\d.,]+)", output, re.MULTILINE)
    assert float(first[0]) < float(last[0]) and float(last[1]) < float(first[1])
    assert output.splitlines()[-1].startswith("My guitar arrived broken.")  # from PEFT alone
    assert "| casual | imitate |" in (tmp_path / "adapter" / "README.md").read_text()


@pytest.mark.long
def test_rewards_in_trl(tiny_models, tmp_path):
    code = block("docs/how-to/rewards.md", "python").replace(
        "HuggingFaceTB/SmolLM2-135M-Instruct", tiny_models["llama"]
    )
    assert "11 solutions after 3 steps" in run([sys.executable], code.replace("max_steps=100", "max_steps=3"), tmp_path)
    assert "| brief | reward |" in (tmp_path / "adapter" / "README.md").read_text()
