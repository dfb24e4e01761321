import pytest

import gmooar
from tests.support import media


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMOOAR_HOME", str(folder := tmp_path_factory.mktemp("home")))
        yield folder


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shapes") / "shapes.zip").write_bytes(media.zipped(media.shapes(300)))
    return path


@pytest.fixture(scope="module")
def shapes_problem(shapes):
    def problem(**more):
        return gmooar.TableProblem(shapes, [media.LABEL, media.OVALS], **{"image_size": 32} | more)

    return problem
