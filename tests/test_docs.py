"""The docs' examples, run as printed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gmooar.schema.run import RunSpec
from tests.support import language, media, tables

ROOT = Path(__file__).parents[1]


def block(page, syntax, server=None):
    """All of a page's code in one language."""
    code = "\n".join(re.findall(rf"```{syntax}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert code
    return code.replace("http://127.0.0.1:8050", server.address) if server else code


def run(program, code, folder=None):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        [*program, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_readmes_curl_lines(server):
    answer = json.loads(run(["bash", "-e"], block("README.md", "bash", server)))
    assert answer["preference"] == [0.7, 0.3]
    assert answer["predictions"][0]["income"]["probabilities"].keys() == {"<=50K", ">50K"}


@pytest.mark.long
def test_a_table_with_no_server_and_then_its_export(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(
        tables.csv(loans[["id", "income", "debt", "age", "city", "plan", "sex", "approved"]])
    )
    run(["bash", "-e"], block("docs/tables.md", "bash"), tmp_path)
    assert len((tmp_path / "scored.csv").read_text().splitlines()) == 3001
    assert "'yes': 0." in run([sys.executable], block("docs/tables.md", "python"), tmp_path)


@pytest.mark.long
def test_a_review_and_then_the_estimator(loans, tmp_path):
    for name, rows in (("loans.csv", loans), ("later.csv", tables.loans(500, seed=1))):
        (tmp_path / name).write_bytes(tables.csv(rows.drop(columns=["grade", "amount"])))
    relies, effects, verdict, accuracy = run([sys.executable], block("docs/review.md", "python"), tmp_path).splitlines()
    assert "'plan'" in relies and "'income'" in effects and "parity ratio at least 0.800" in verdict
    assert float(accuracy) > 0.65


@pytest.mark.long
def test_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path))
    files = {path.replace("shapes", "photos"): content for path, content in media.shapes(180).items()}
    for path, content in (files | {"photo.jpg": media.file_of(media.drawn("square", 999), "JPEG")}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert run([sys.executable], block("docs/images-and-text.md", "python"), tmp_path) == "square\n"
    assert (tmp_path / "model.onnx").stat().st_size > 4e7


@pytest.mark.long
def test_a_language_model(tiny_models, tmp_path):
    records = [{"prompt": row["prompt"], "technical": row["ships"], "plain": row["cats"]} for row in language.rows()]
    (tmp_path / "texts.jsonl").write_bytes(language.jsonl(records))
    code = block("docs/language-models.md", "python").replace("distilbert/distilgpt2", tiny_models["llama"])
    assert run([sys.executable], code, tmp_path).strip()
    (weight,) = re.findall(r"\| plain \| imitate \| (\S+)", (tmp_path / "adapter" / "README.md").read_text())
    assert float(weight) > 0.5


@pytest.mark.long
def test_rewards_in_trl(tiny_models, tmp_path):
    code = block("docs/rewards.md", "python").replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny_models["llama"])
    assert "11 solutions after 3 steps" in run([sys.executable], code.replace("max_steps=100", "max_steps=3"), tmp_path)
    assert "| brief | reward |" in (tmp_path / "adapter" / "README.md").read_text()


def test_a_policy_fits_a_table(loans):
    rows = loans.rename(columns={"approved": "repaid"}).assign(race=["Black", "White", "Other"] * (len(loans) // 3))
    spec = RunSpec(problem=json.loads(block("docs/tables.md", "json"))).fill_defaults(tables.table_of(rows))
    assert (spec.problem.has_decision_layer, spec.problem.monotone) == (True, {"income": 1, "debt": -1})


def test_the_references_spec_and_client(server):
    assert RunSpec.model_validate_json(block("docs/reference.md", "json")).fill_defaults().training.steps == 1000
    chosen = json.loads(run([sys.executable], block("docs/reference.md", "python", server)))
    assert chosen == pytest.approx([0.75**0.5, 0.5], abs=0.03)


def test_the_readmes_own_model(server):
    error, size = json.loads(run([sys.executable], block("README.md", "python", server)))
    # Shrinking a normal of variance 3 until its mean size is 1 costs at least 0.16, by soft thresholding.
    assert 0.8 < size <= 1 and 0.1 < error < 0.45
    assert server.client.runs(search="error against size").total == 1


@pytest.mark.long
def test_a_loop_a_function_and_a_dataframe(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans[["id", "income", "debt", "sex", "approved"]].head(600)))
    loop, function, frame = run([sys.executable], block("docs/own-model.md", "python"), tmp_path).splitlines()
    weight, accuracy = map(float, loop.split())
    assert 3e-4 < weight < 1e-2 and 0.91 <= accuracy < 0.92
    assert (json.loads(function), frame in ("yes", "no")) == (pytest.approx([0.5, 0.5], abs=0.05), True)


@pytest.mark.long
def test_a_published_autoencoders_images(server):
    address, length = run([sys.executable], block("docs/outputs.md", "python", server)).splitlines()
    layout = server.client.preview_layout(address.rpartition("/")[2])
    assert [next(iter(each.views)) for each in layout.outputs] == ["image", "numbers"] and "'value'" in length


def test_the_papers_sweep(server):
    assert len(server.client.sweep(json.loads(block("docs/paper.md", "json"))).runs) == 9
    for run in server.client.runs(order="newest", limit=9).items:
        server.client.delete(run.id)


def test_the_trainers_five_lines_are_those_of_the_examples():
    """The examples themselves run in tests/library/integrations."""
    diffs = [code for _, code in list_blocks("docs/trainers.md")]
    for diff, name in zip(diffs, ("with_lightning.py", "with_trainer.py"), strict=True):
        numbered = re.findall(r"^ *(.*)  # \d", (ROOT / "examples" / name).read_text(), re.MULTILINE)
        assert re.findall(r"^\+ *(.*)", diff, re.MULTILINE) == numbered and len(numbered) == 5


PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
RUN_ABOVE = {
    "docs/deployment.md": {"nginx"},  # in test_connection.py
    "README.md": {"bash", "python"},
    "docs/images-and-text.md": {"python"},
    "docs/language-models.md": {"python"},
    "docs/outputs.md": {"python"},
    "docs/own-model.md": {"python"},
    "docs/paper.md": {"json"},
    "docs/reference.md": {"json", "python"},
    "docs/review.md": {"python"},
    "docs/rewards.md": {"python"},
    "docs/tables.md": {"bash", "json", "python"},
    "docs/trainers.md": {"diff"},
}


def list_blocks(page):
    """The language and the code of each fenced block, also of one that is indented or names no language."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_every_block_is_run_or_says_what_it_needs():
    elsewhere = ("make run", "gmooar backup", "pip install torch")  # test_serve, test_backup and test_few_packages
    to_run = {}
    for page in PAGES:
        for syntax, code in list_blocks(page):
            if syntax != "text" and not code.startswith((*elsewhere, "# Needs Docker", "# Needs a GPU")):
                to_run.setdefault(page, set()).add(syntax)
    assert to_run == RUN_ABOVE


def test_links_lead_somewhere():
    links = [
        (page, target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", (ROOT / page).read_text())
    ]
    assert links
    for page, target, anchor in links:
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), (page, target)
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, target)
