"""A server's model takes respelt rows, as the library's does."""

from tests.support.ordinary import OBJECTIVES, customers, respelt
from tests.support.tables import csv


def test_respelt_rows_get_the_same_answers(server):
    frame = customers(300)
    dataset = server.client.upload("customers.csv", csv(frame))
    problem = {"kind": "table", "dataset": dataset.id, "objectives": OBJECTIVES}
    run = server.client.submit({"problem": problem, "solutions": 2, "training": {"steps": 3}}).wait(180)
    plain, other = (
        server.client.predict(run.id, rows.to_dict("records"), preference=[1, 0]) for rows in (frame, respelt(frame))
    )
    assert other == plain
