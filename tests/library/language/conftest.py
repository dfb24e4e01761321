import pytest

import gmooar
from tests.support import language


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    (path := tmp_path_factory.mktemp("texts") / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    return path


@pytest.fixture(scope="module")
def imitating(tiny_models, texts):
    return gmooar.fit(language.problem(tiny_models["gpt2"], texts), steps=150, learning_rate=0.01, progress=False)


@pytest.fixture(scope="module")
def preferring(tiny_models, texts):
    problem = language.problem(tiny_models["llama"], texts, [language.PREFER, language.STAY])
    return gmooar.fit(problem, steps=40, progress=False)


@pytest.fixture(params=["imitating", "preferring"])
def model(request):
    return request.getfixturevalue(request.param)
