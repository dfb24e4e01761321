"""The zip file that trained a model is scored by it, though some of its rows have no image to read."""

import io

import pandas as pd
import pytest

import gmooar
from tests.support import media, tables
from tests.support.rules import without_pilot_runs


@pytest.mark.filterwarnings("ignore::gmooar.FitWarning")
@without_pilot_runs()
def test_rows_that_training_left_out_get_no_prediction(tmp_path):
    files = media.shapes(90)
    frame = pd.DataFrame({"image": list(files), "size": range(90), "label": [path.split("/")[1] for path in files]})
    frame["size"] %= 7
    files[frame.image[3]] = b"no image"
    frame.loc[[1, 2], "image"] = ["gone.png", ""]
    (tmp_path / "a.zip").write_bytes(media.zipped(files | {"table.csv": tables.csv(frame)}))
    problem = gmooar.TableProblem(tmp_path / "a.zip", [media.LABEL, media.OVALS], image_size=32)
    model = gmooar.fit(problem, steps=2, solutions=2, progress=False)

    scored = model.score(tmp_path / "a.zip", [1, 1])
    found = pd.read_csv(io.BytesIO(scored.csv))
    assert found.index[found["predicted label"].isna()].tolist() == [1, 2, 3]
    assert found["size"].tolist() == frame["size"].tolist()
    assert "3 rows, first row 3, have no readable image, and so no prediction." in scored.warnings
    (alone,) = model.predict([{"image": files[frame.image[4]], "size": 4}], preference=[1, 1])
    assert found.loc[4, "P(label: oval)"] == pytest.approx(alone["label"]["probabilities"]["oval"], abs=1e-4)
