"""Saving over an earlier model or adapter, when the process dies at any of its steps."""

import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gmooar
from gmooar.language.export import write_adapter
from gmooar.storage.model_folder import read_model, write_model
from tests.support import language, tables

FOREIGN = {"notes.txt": b"mine", "objectives/plot.png": b"mine too", "held-out.csv": b"also mine"}
WRITING_EVENTS = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_foreign_files(folder):
    for name, content in FOREIGN.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def killed_copies(folder, write):
    """Yields copies of a folder in which `write` was killed at each of its calls to the file system in turn."""
    for step in itertools.count():
        copy = shutil.copytree(folder, folder.with_name(f"killed-{step}"))
        if (child := os.fork()) == 0:
            calls = itertools.count()
            sys.addaudithook(lambda event, _: event in WRITING_EVENTS and next(calls) == step and os._exit(9))  # noqa: B023
            try:
                write(copy)
            finally:
                os._exit(int(sys.exception() is not None))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != 9:
            assert (status, step > 10) == (0, True)
            return
        yield copy


@pytest.fixture(scope="module")
def models():
    problems = (gmooar.TableProblem(tables.loans(300, seed), tables.problem()["objectives"]) for seed in (0, 1))
    return [gmooar.fit(problem, steps=10) for problem in problems]


@pytest.fixture(scope="module")
def tuned(tiny_models, tmp_path_factory):
    (texts := tmp_path_factory.mktemp("texts") / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    three = [*language.IMITATING, language.STAY]
    return [
        gmooar.fit(language.problem(tiny_models["gpt2"], texts, objectives), steps=3)
        for objectives in (three, language.IMITATING[::-1])
    ]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_save_leaves_the_old_model_or_the_new(models, tmp_path):
    old, new = models[0].to_files(include_data=True), models[1].to_files()
    write_model(tmp_path / "model", old, private=True)
    add_foreign_files(tmp_path / "model")
    outcomes = []
    for folder in killed_copies(tmp_path / "model", lambda folder: write_model(folder, new, private=False)):
        outcomes.append([old, new].index(read_model(folder)))
        write_model(folder, new, private=False)
        assert contents(folder) == new | FOREIGN
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_a_finished_save_leaves_nothing_of_the_earlier_model(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models[0].save(".", include_data=True)
    add_foreign_files(tmp_path)
    models[1].save(".")
    assert contents(tmp_path) == models[1].to_files() | FOREIGN
    assert gmooar.load(".").summary == models[1].summary


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "snapshots.json"])
def test_a_file_that_is_not_ours_is_never_overwritten(models, tmp_path, name):
    (tmp_path / name).write_bytes(b'{"files": ["weights.safetensors"]}')
    with pytest.raises(gmooar.InputError, match=f"{name} was not written by gmooar"):
        models[0].save(tmp_path)
    assert contents(tmp_path) == {name: b'{"files": ["weights.safetensors"]}'}


def test_saves_and_loads_at_once_never_mix(models, tmp_path):
    both = [model.to_files() for model in models]
    write_model(tmp_path, both[0], private=False)

    def save_and_read(turn):
        write_model(tmp_path, both[turn % 2], private=False)
        return all(read_model(tmp_path) in both for _ in range(3))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_read, range(40)))
    assert contents(tmp_path) in both


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("same_shape", [True, False])
def test_a_killed_adapter_is_never_a_mix(tuned, tmp_path, same_shape):
    tuned[0].save_adapter(tmp_path / "adapter", [1, 1, 1])
    (
        tuned[0].save_adapter(tmp_path / "new", [1, 2, 3])
        if same_shape
        else tuned[1].save_adapter(tmp_path / "new", [1, 0])
    )
    old, new = contents(tmp_path / "adapter"), contents(tmp_path / "new")
    add_foreign_files(tmp_path / "adapter")
    for folder in killed_copies(tmp_path / "adapter", lambda folder: write_adapter(folder, new)):
        seen = {name: content for name, content in contents(folder).items() if name[0] != "." and name not in FOREIGN}
        assert seen.items() <= old.items() or seen.items() <= new.items()
        for config in (name for name in seen if name.endswith("adapter_config.json")):
            assert config.replace("config.json", "model.safetensors") in seen
        assert "adapter_config.json" in seen or not same_shape
        write_adapter(folder, new)
        assert contents(folder) == new | FOREIGN


def test_an_adapter_keeps_a_readme_that_is_not_its_card(tuned, tmp_path):
    (tmp_path / "README.md").write_text("My project")
    with pytest.raises(gmooar.InputError, match=r"README\.md was not written by gmooar"):
        tuned[1].save_adapter(tmp_path, [1, 1])
    assert contents(tmp_path) == {"README.md": b"My project"}
