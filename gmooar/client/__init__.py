"""A Python client for the REST API. It needs no torch."""

from gmooar.client.connection import ApiError
from gmooar.client.datasets import DatasetRoutes
from gmooar.client.publishing import PublishingRoutes
from gmooar.client.queries import QueryRoutes
from gmooar.client.runs import SubmittedRun
from gmooar.client.shipping import ShippingRoutes

__all__ = ["ApiError", "Client", "SubmittedRun"]


class Client(DatasetRoutes, PublishingRoutes, QueryRoutes, ShippingRoutes):
    """A connection to a gmooar server, with a typed method for each of its routes.

    A method that `Model` has too takes the run's id and then the same arguments, so `model.predict(rows, preference=p)`
    becomes `client.predict(run.id, rows, preference=p).predictions`. That is a field of a record, which also holds the
    warnings. Wherever an id is taken, so is the record that has it, such as the run itself.

    Runs, datasets, sweeps and pins are named by their ids. A preference is a list or a dict, as `Model` takes it.
    Every method that makes a request raises `ApiError` if the server refuses it or cannot be reached.
    When a busy server answers with `Retry-After`, the request is repeated for up to ten minutes.

    Args:
        address: The server's address. The default is the environment variable `GMOOAR_SERVER`, or else
            `http://127.0.0.1:8050`.
        token: The server's token, if it asks for one. The default is the environment variable `GMOOAR_TOKEN`.
    """
