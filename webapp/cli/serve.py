import os
import socket
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    browser: Annotated[bool, typer.Option(help="Open the app, signed in.")] = True,
    workers: Annotated[bool, typer.Option(help="Start a training worker and an interactive one.")] = True,
) -> None:
    """Start the web app and its workers."""
    from webapp.core.bootstrap import setup_django

    allowed_hosts = [os.environ.get("IMMLAB_ALLOWED_HOSTS", ""), *_list_host_names(host)]
    os.environ["IMMLAB_ALLOWED_HOSTS"] = ",".join(allowed_hosts)
    setup_django()
    from webapp.server import supervisor

    supervisor.serve(host, port, open_browser=browser, start_workers=workers)


@app.command("link")
def print_link() -> None:
    """Print a new link that signs the owner in."""
    from webapp.core.bootstrap import setup_django

    setup_django()
    from webapp.server import supervisor

    print(supervisor.build_login_message())


def _list_host_names(host: str) -> list[str]:
    """Return the Host header values by which a browser can reach a server that listens on `host`."""
    import psutil

    names = [host]
    if host in ("0.0.0.0", "::", ""):
        addresses = [address for interface in psutil.net_if_addrs().values() for address in interface]
        names += [socket.gethostname()]
        names += [
            address.address for address in addresses if address.list_processes in (socket.AF_INET, socket.AF_INET6)
        ]
    return [f"[{name}]" if ":" in name else name for name in names]
