import pandas as pd
import pytest

from gmooar.training.trainer import Trainer
from tests.support.commands import gmooar_command
from tests.support.faces import write_celeba


def test_an_interrupted_experiment_goes_on_from_its_checkpoint_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_CHECKPOINT_SECONDS", "1e-9")
    command = ["reproduce", "Figure 2", "--only", "maf1-3", "--steps", "20", "--out"]
    whole = gmooar_command(*command, tmp_path / "whole")
    assert "Unlike the paper, this uses 20 steps." in whole.stdout
    assert "scatter3d" in (tmp_path / "whole/figures.html").read_text()

    steps, ticks = [], Trainer.ticks

    def counted(trainer):
        for tick in ticks(trainer):
            steps.extend([] if tick else [trainer.position.step])
            if len(steps) == 32 and not tick:
                raise KeyboardInterrupt
            yield tick

    monkeypatch.setattr(Trainer, "ticks", counted)
    assert gmooar_command(*command, tmp_path / "cut").exit_code == 130
    assert "run 2 of 3, gmooar-u: resumed from step 11" in gmooar_command(*command, tmp_path / "cut").stdout
    assert len(steps) == 3 * 20 + 1
    results = [
        pd.read_csv(tmp_path / folder / "maf1-3.csv").filter(regex="method|hyper|spread") for folder in ("whole", "cut")
    ]
    pd.testing.assert_frame_equal(*results)
    assert results[0]["method"].tolist() == ["cosmos", "gmooar-u", "gmooar-hv"]


@pytest.mark.long
def test_the_published_value_is_shown_only_under_the_papers_protocol(tmp_path):
    command = ["reproduce", "table-2", "--only", "adult", "--method", "cosmos", "--seeds", "1", "--out", tmp_path]
    short, full = gmooar_command(*command, "--epochs", "1").stdout, gmooar_command(*command).stdout
    assert "1 seed (the paper has 10) and 1 epoch" in short and "3.336" not in short
    assert "1 seed (the paper has 10)." in full and "3.336 ± 0.006" in full
    assert pd.read_csv(tmp_path / "adult.csv")["hypervolume mean"].item() == pytest.approx(3.340, abs=0.01)


@pytest.mark.long
def test_figure_7_plots_time_against_tasks_and_claims_no_celeba_score(tmp_path, monkeypatch):
    write_celeba(tmp_path, train=4, validation=2, test=2)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    parts = [flag for count in (3, 5, 15) for flag in ("--only", f"celeba-{count}")]
    flags = ["--method", "cosmos", "--seeds", "1", "--steps", "1", "--out", tmp_path]
    printed = gmooar_command("reproduce", "figure-7", *parts, *flags).stdout
    assert "not the paper's data" in printed and "Published" not in printed
    assert '"x":[3.0,5.0,15.0]' in (tmp_path / "figures.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table-9"], "there are figure-10, figure-2"),
        (["table-2", "--only", "mnist"], "it has adult, compas"),
        (["table-3", "--method", "epo"], "too large"),
        (["figure-2", "--epochs", "3"], "set `steps` alone"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(tmp_path, arguments, message):
    result = gmooar_command("reproduce", *arguments, "--out", tmp_path / "out")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
