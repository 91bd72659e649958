"""rollick serve-learner"""

from rollick.cli.output import show
from rollick.workflows.console import notices


def serve_learner(
    *,
    host: str = "127.0.0.1",
    port: int = 50001,
    allow: list[str] | None = None,
    allow_env_var: list[str] | None = None,
    threads: int | None = None,
    device: str = "auto",
    max_body_mb: int = 256,
    max_memory_mb: int | None = None,
    max_learners: int = 64,
    timeout: float = 120.0,
) -> None:
    """Do the updates of runs whose learner.url names this server. The token is read from ROLLICK_LEARNER_TOKEN.

    Args:
        host: The address to listen on. Any but loopback needs a token.
        port: 0 takes a free one. The server's URL is printed on stdout.
        allow: A network or an algorithm of your own that runs may use, as path/file.py:Class. It can be repeated.
        allow_env_var: A variable of this server that a run may name in from_env_var. It can be repeated.
        threads: The most that a learner uses. The default is all cores.
        device: auto, cpu, cuda, or a GPU by number as in cuda:1.
        max_body_mb: The largest request.
        max_memory_mb: For all learners together, by estimate. The default is half of the machine's.
        max_learners: How many policies are kept. One that was dropped is built again when its run next asks.
        timeout: Seconds for a request's body to arrive, and for its reply to leave.
    """
    from rollick.workflows.serve import checked_settings, serve

    with notices(quiet=False):
        settings = checked_settings(max_memory_mb, max_learners, threads, device, allow or [], allow_env_var or [])
        serve(settings, host, port, max_body_mb, timeout, on_listening=show)
