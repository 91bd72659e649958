"""Starts a Ray node and asks a cluster about itself, through Ray's private API. Only supervisors run this.

Ray's public ways to start also start its dashboard process, which queries cloud metadata services. A later Ray whose
private API differs is refused: it is never started in one of those ways instead.
"""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, RunError
from rollick.base.machine import memory_bytes

TESTED_VERSION = "2.61"
_WANTED_PROCESSES = ("gcs_server", "raylet", "reaper")
_HEAD_CONFIG = {
    "enable_worker_prestart": False,  # each actor gets a process of its own, and idle ones cost time and memory
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,  # there is no dashboard to show them
    "task_events_report_interval_ms": 0,
    # A segment up to this size comes back in its call's reply, which takes half as long as the object store.
    "max_direct_call_object_size": 2**20,
}
_LARGEST_STORE_BYTES = 2**31
_CALL_SECONDS = 10.0
_NAMESPACE = b"rollick"
_API_ERRORS = (ImportError, AttributeError, TypeError, NotImplementedError)


@contextmanager
def private_api() -> Iterator[None]:
    try:
        yield
    except _API_ERRORS as error:
        import ray

        raise InputError(
            f"Rollick cannot use Ray {ray.__version__} ({type(error).__name__}: {error}). "
            f'Install the version that it is tested with: pip install "ray=={TESTED_VERSION}.*"'
        ) from None


class Node:
    """A head on `port` (0 for any that is free), or with `head` a node that joins that address."""

    def __init__(self, folder: Path, host: str, cores: int, *, port: int = 0, head: str | None = None) -> None:
        self._logs = folder / "ray" / "session_latest" / "logs"
        with private_api():
            from ray._private import node, parameter
            from ray._private.log_monitor import LogMonitor, is_proc_alive
            from ray._private.resource_isolation_config import ResourceIsolationConfig

            _start_only_wanted_processes()
            parameters = parameter.RayParams(
                node_ip_address=host,
                gcs_address=head,
                gcs_server_port=None if head else port,
                num_cpus=cores,
                resources={"TPU": 0},  # on finding one, Ray would ask a metadata service about it
                object_store_memory=max(min(memory_bytes() // 10, _LARGEST_STORE_BYTES), 2**27),
                temp_dir=str(folder / "ray"),  # one level down, since Ray opens it to all users
                raylet_socket_name=str(folder / "ray" / "raylet"),
                plasma_store_socket_name=str(folder / "ray" / "store"),
                include_dashboard=False,
                no_monitor=True,
                include_log_monitor=False,  # a thread of this process takes its place
                dashboard_agent_listen_port=0,
                resource_isolation_config=ResourceIsolationConfig(enable_resource_isolation=False),
                _system_config=None if head else dict(_HEAD_CONFIG),
            )
            node.Node.start_api_server = lambda *_, **__: None
            try:
                self._node = node.Node(parameters, head=head is None, shutdown_at_exit=False, spawn_reaper=True)
            except _API_ERRORS:
                raise
            except Exception as error:
                raise RunError(f"Ray did not start: {error}{self._logged_errors()}") from None
            self.address: str = self._node.gcs_address
            logs = self._node.get_logs_dir_path()
            monitor = LogMonitor(host, logs, self._node.get_gcs_client(), is_proc_alive, gcs_address=self.address)
            threading.Thread(target=monitor.run, daemon=True).start()

    def check(self) -> None:
        """Raises if one of the processes without which the node is useless has ended."""
        for kind, _ in self._node.dead_processes():
            if kind in ("gcs_server", "raylet"):
                raise RunError(f"Ray's {kind} process on this node has ended.{self._logged_errors()}")

    def leave(self) -> None:
        """Tells the head, which would otherwise take many seconds to notice that this node has gone."""
        raylet = self._node.all_processes["raylet"][0].process
        raylet.terminate()
        with suppress(subprocess.TimeoutExpired):
            raylet.wait(2.0)

    def _logged_errors(self) -> str:
        """The last errors in Ray's logs, which are deleted with the node."""
        errors = []
        for name in ("gcs_server.err", "gcs_server.out", "raylet.err", "raylet.out"):
            with suppress(OSError):
                lines = (self._logs / name).read_text(errors="replace").splitlines()
                errors += [line for line in lines if " C " in line[:40] or " E " in line[:40]][-3:]
        return "".join(f"\n  {line[:500]}" for line in dict.fromkeys(errors))


def _start_only_wanted_processes() -> None:
    from ray._private import services

    start = services.start_ray_process

    def start_if_wanted(command: list[str], process_type: str, *arguments: Any, **named: Any) -> Any:
        if process_type not in _WANTED_PROCESSES:
            raise NotImplementedError(f"it starts a {process_type} process, which may contact other addresses")
        if process_type == "raylet":
            command = _without_dashboard_agent(command)
        return start(command, process_type, *arguments, **named)

    services.start_ray_process = start_if_wanted


def _without_dashboard_agent(command: list[str]) -> list[str]:
    """The raylet waits for that agent's ports, and dies with it. So they are marked unused, and `cat` stands in."""
    from ray import _raylet

    options = dict(word.split("=", 1) for word in command if "=" in word)
    for service in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
        name = getattr(_raylet, f"{service}_PORT_NAME")
        _raylet.persist_port(options["--session_dir"], options["--node_id"], name, -1)
    option = "--dashboard_agent_command="
    return [f"{option}sh -c cat" if word.startswith(option) else word for word in command]


def find_running() -> str:
    """The address that Ray takes `auto` to mean."""
    with private_api():
        from ray._private import services

        try:
            return str(services.get_ray_address_from_environment("auto", None))
        except ConnectionError:
            raise InputError(
                "The Ray address is auto, but no Ray is running on this machine. Run the command under "
                "`rollick launch`, or give no address to let Rollick start a Ray of its own."
            ) from None


class Cluster:
    """A connection to a head that is not a driver: it needs no node, and survives the head's death."""

    def __init__(self, address: str) -> None:
        self._address = address
        with private_api():
            from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
            from ray._raylet import GcsClient
            from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

            self.timeout_errors: tuple[type[Exception], ...] = (GetTimeoutError, RpcError)
            remedy = "Set RAY_AUTH_TOKEN to the token that the cluster was started with"
            try:
                ensure_token_if_auth_enabled(create_token_if_missing=False)
            except AuthenticationError:
                raise InputError(
                    f"There is no token for the Ray cluster at {address}. {remedy}, "
                    "or RAY_AUTH_MODE=disabled if it has none."
                ) from None
            try:
                self._client = GcsClient(address=address)
                self.phase()
            except AuthenticationError:
                raise InputError(f"The Ray cluster at {address} refused the token. {remedy}.") from None
            except _API_ERRORS:
                raise
            except Exception as error:
                raise InputError(f"No Ray cluster answers at {address}: {error}") from None

    def phase(self, seconds: float = _CALL_SECONDS) -> str:
        """What the head last announced, if anything."""
        return str((self._client.internal_kv_get(b"phase", _NAMESPACE, timeout=seconds) or b"").decode())

    def announce(self, phase: str) -> None:
        self._client.internal_kv_put(b"phase", phase.encode(), True, _NAMESPACE, timeout=_CALL_SECONDS)

    def nodes(self) -> dict[str, dict[str, Any]]:
        """The living nodes, by id."""
        return {
            info.node_id.hex(): {
                "host": info.node_manager_address,
                "port": info.node_manager_port,
                "is_head": info.is_head_node,
                "resources": dict(info.resources_total),
            }
            for info in self._client.get_all_node_info(timeout=_CALL_SECONDS).values()
            if info.state == info.ALIVE
        }

    def check_versions(self) -> None:
        with private_api():
            from ray._common.usage.usage_lib import get_cluster_metadata
            from ray._private.utils import check_version_info

            try:
                if metadata := get_cluster_metadata(self._client):
                    check_version_info(metadata, "this machine")
            except RuntimeError as error:
                raise InputError(f"{str(error).strip()}\nInstall the same Python and Ray on every node.") from None

    def check_driver_can_join(self) -> None:
        self.check_versions()
        with private_api():
            from ray._private.services import find_node_ids

            if self.nodes().keys().isdisjoint(find_node_ids()):
                raise InputError(
                    f"This machine is not a node of the Ray cluster at {self._address}. Run the command on one of "
                    "its nodes, as `rollick launch` and `ray job submit` do."
                )
