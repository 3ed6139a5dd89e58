"""Runs a server in a container, with testcontainers."""

import signal
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from hyperadapt.targets.base import NotRunError
from hyperadapt.targets.engines import LOOPBACK
from hyperadapt.targets.launch import Launched, Order
from hyperadapt.targets.watchdog import watch


@contextmanager
def launch(order: Order) -> Iterator[Launched]:
    try:
        from docker.errors import DockerException
        from testcontainers.core.docker_client import DockerClient
    except ModuleNotFoundError:
        raise NotRunError("containers need pip install 'hyperadapt[containers]'") from None
    try:
        client = DockerClient().client
        client.ping()
    except DockerException, OSError:
        raise NotRunError("no Docker engine answers") from None
    name = f"hyperadapt-{order.engine.name}-{uuid.uuid4().hex[:12]}"
    job = {"container": name, "graceful": bool(order.data), "scratch": str(order.scratch)}
    with closing(client):
        image, version, how = _choose_image(client, order)
        with watch(job):
            try:
                container = _start(order, image, name)
                container.reload()
            except DockerException as error:
                raise NotRunError(f"the image {image} did not start: {error}") from None

            def alive() -> bool:
                container.reload()
                return bool(container.status == "running")

            # A container that has already exited has no ports.
            bound = {int(key.partition("/")[0]): to for key, to in container.ports.items() if to}
            ports = {port: int(to[0]["HostPort"]) for port, to in bound.items()}
            yield Launched(ports, how, version, alive, container.logs)


def _choose_image(client: Any, order: Order) -> tuple[str, str, str]:
    """An image that the engine now holds, its version, and the sentence that says which it is."""
    engine = order.engine
    version = order.version or engine.pinned
    wanted = order.image or engine.official.format(version)
    if _holds(client, wanted) or _pull(client, wanted):
        kind = "image" if order.image else "official image"
        return wanted, version, f"A container of the {kind} {wanted}."
    if order.image or not engine.packaged:
        raise NotRunError(f"the image {wanted} cannot be pulled")
    version = order.version or engine.packaged
    built = f"hyperadapt-{engine.name}:{version}"
    if not _holds(client, built):
        raise NotRunError(f"the image {wanted} cannot be pulled, and {built} has not been built")
    how = f"A container of {built}, built from packages, because {wanted} cannot be pulled."
    return built, version, how


def _holds(client: Any, image: str) -> bool:
    from docker.errors import APIError

    with suppress(APIError):
        return bool(client.images.get(image))
    return False


def _pull(client: Any, image: str) -> bool:
    from docker.errors import APIError

    with suppress(APIError, OSError):
        return bool(client.images.pull(image))
    return False


def _start(order: Order, image: str, name: str) -> Any:
    from testcontainers.core.config import testcontainers_config as config
    from testcontainers.core.container import DockerContainer

    engine = order.engine
    options = {
        "init": True,  # a process with id 1 would ignore a signal that it has no handler for
        "stop_signal": signal.Signals(engine.stop_signal).name,
        "shm_size": "1g",
    }
    volumes = []
    if order.data:
        volumes.append((str(engine.data_folder(order.data)), engine.folder, "rw"))
        # So that whoever owns the folder can remove it afterwards.
        options["user"] = "{}:{}".format(*engine.owner())
    container = DockerContainer(
        image,
        name=name,
        command=engine.command and list(engine.command),
        env=engine.settings(engine.folder, order.password, bool(order.data)),
        volumes=volumes,
        **options,
    )
    container.image = image  # without any prefix that testcontainers is set to add
    container.ports = {str(port): (LOOPBACK, None) for port in engine.ports}
    # The watchdog does Ryuk's job. Ryuk needs a pull, and listens on every interface.
    ryuk_disabled, config.ryuk_disabled = config.ryuk_disabled, True
    try:
        return container.start().get_wrapped_container()
    finally:
        config.ryuk_disabled = ryuk_disabled
