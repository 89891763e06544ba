"""The server process: socket setup, startup and shutdown."""

import errno
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import uvicorn

from forecaster.errors import InputError
from forecaster.serving.app import build_app
from forecaster.serving.authentication import read_access_token
from forecaster.serving.model_reloader import LogFunction, ModelReloader

SHUTDOWN_TIMEOUT_SECONDS = 30


def run_server(run: str, runs_dir: Path, host: str, port: int, log_message: LogFunction) -> None:
    """Serve until Ctrl-C or SIGTERM, then finish the requests in progress.

    Args:
        run: A run directory, or "latest" to switch to each newer run.
        runs_dir: The directory in which `run` is resolved.
        host: The address to listen on. Any but loopback requires a token.
        port: The port, or 0 for any free port.
        log_message: Receives status and error messages.
    Raises:
        InputError: If the address is unusable, a required token is missing, or the run cannot be loaded.
    """
    token = read_access_token(host, os.environ)
    with _translate_socket_errors(host, port):
        # IPv4, because some clients try only that for localhost.
        bind_host = "127.0.0.1" if host.lower() == "localhost" else host
        family, socket_type, protocol, _, address = socket.getaddrinfo(bind_host, port, type=socket.SOCK_STREAM)[0]
    # asyncio disables Nagle's algorithm only if the socket specifies its protocol.
    with socket.socket(family, socket_type, protocol) as server_socket:
        # Bind before loading the model, to report a port in use early. Listen only after the warm-up.
        with _translate_socket_errors(host, port):
            if os.name == "posix":
                server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server_socket.bind(address)
        reloader = ModelReloader(run, runs_dir, log_message)
        with _translate_socket_errors(host, port):
            server_socket.listen()
        config = uvicorn.Config(
            build_app(reloader, token),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again once it has stopped, which by default would end the process before cleanup.
        previous_handler = signal.signal(signal.SIGTERM, server.handle_exit)
        try:
            with reloader.poll_in_background() if run == "latest" else nullcontext():
                url = f"http://{f'[{host}]' if ':' in host else host}:{server_socket.getsockname()[1]}"
                log_message(
                    f"Serving {reloader.model.run.path.name} at {url} until Ctrl-C. The API is described at /docs."
                )
                server.run([server_socket])
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _translate_socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Stop what listens there, or choose another --port.") from None
        reason = getattr(error, "strerror", None) or "that is not an address"
        raise InputError(f'Nothing can listen on "{host}", port {port}: {reason}. Check --host and --port.') from None
