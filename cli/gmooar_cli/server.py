"""`gmooar serve`: the API, the dashboard and workers, on one port."""

import contextlib
import ipaddress
import os
import signal
import socket
import warnings

import uvicorn
from a2wsgi import WSGIMiddleware

from gmooar.client import Client
from gmooar.errors import InputError, UnusualInputWarning
from gmooar.registry import EXAMPLES
from gmooar.schema.run import RunSpec
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_cli.embedded import run_embedded_workers
from gmooar_dashboard.app import create_dashboard
from gmooar_worker.scratch import remove_abandoned_scratch
from gmooar_worker.systems import stop_on_hangup

_MOST_THREADS = 8  # these networks are too small to gain from more


def _listen(host: str, port: int, token: str) -> socket.socket:
    """Open the server's socket. Without a token, only a loopback address is allowed."""
    try:
        addresses = [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, port)]
    except (OSError, UnicodeError):
        raise InputError("--host", f"{host!r} is no address of this machine") from None
    if not token and not all(address.is_loopback for address in addresses):
        raise InputError("--host", f"others could reach {host}: set GMOOAR_TOKEN, or listen on 127.0.0.1")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError("--port", f"cannot listen on {host}:{port} ({error.strerror}): try another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
    return listener


def _format_address(listener: socket.socket) -> str:
    """Return the URL at which this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    own = ipaddress.ip_address(host)
    if own.version == 6:
        return f"http://[{'::1' if own.is_unspecified else own}]:{port}"
    return f"http://{'127.0.0.1' if own.is_unspecified else own}:{port}"


def serve(host: str, port: int, workers: int, demo: bool) -> None:
    """Serve the API and the dashboard until Ctrl-C or SIGTERM.

    Args:
        host: The address to listen on.
        port: The port, or 0 for any free one.
        workers: How many worker processes to start.
        demo: Whether to queue the example runs if there are no runs.

    Raises:
        InputError: If the address cannot be listened on, or others could reach it and no token is set.
    """
    # A share for each worker and one for the API, so that the slider stays quick while runs train.
    share = (os.cpu_count() or 1) // (workers + 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(min(max(share, 1), _MOST_THREADS)))

    warnings.simplefilter("ignore", UnusualInputWarning)  # they go to the caller, not into our log
    settings = Settings()
    listener = _listen(host, port, settings.token)
    address = _format_address(listener)
    services = Services(settings)
    remove_abandoned_scratch()  # its workers would too, but it may have none
    if demo and services.runs.list_page(None, None, "newest", limit=1, offset=0).total == 0:
        for example in EXAMPLES:
            services.submit(RunSpec.model_validate(example))

    # Uvicorn raises the signal again once it has stopped; as an exception, it lets the workers be stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop_on_hangup()
    with contextlib.suppress(KeyboardInterrupt), run_embedded_workers(workers):
        pages = WSGIMiddleware(create_dashboard(Client(address, settings.token)).server, workers=32)
        app = create_app(services, pages, [host, address.removeprefix("http://")])  # type: ignore[arg-type]
        config = uvicorn.Config(
            app,
            log_level="warning",
            timeout_graceful_shutdown=3,
            timeout_keep_alive=75,
            proxy_headers=not settings.is_personal,  # or another user could hide their connection behind a header
        )
        home_note = f"runs are kept in {settings.home}; " if settings.database_url.startswith("sqlite") else ""
        print(f"gmooar is at {address}  ({home_note}Ctrl-C stops it)", flush=True)
        uvicorn.Server(config).run([listener])
