"""The same app on Ray Serve, with a guard in each replica."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..errors import MissingExtraError, SetupError
from ..guard.guard import Guard
from ..guard.remote import api_key
from ..guard.wire import LONGEST_WAIT
from .admission import QUEUE_SIZE
from .app import create_app

try:
    from ray import serve
except ImportError as error:
    raise MissingExtraError("ray") from error


def ray_application(
    make_guard: Callable[[], Guard] = Guard, *, replicas: int = 2, cpus: int = 2, gpus: float = 0, **options: Any
) -> Any:
    """For `serve run` or `ray.serve.run`. `make_guard` runs once in each replica, which gets `cpus` and `gpus`.

    `options` are those of `create_app`. The key is read here, so the other machines need none of their own.
    """
    if replicas < 1 or cpus < 1:
        raise SetupError("replicas and cpus must be at least 1.")
    options = {"key": api_key(), "queue_size": QUEUE_SIZE, **options}

    def build() -> Any:
        if not gpus:  # Ray leaves every card visible to a replica that asked for none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        guard = make_guard()
        guard.warm_up()  # Ray sends a replica requests as soon as this returns
        return create_app(guard, **options)

    return serve.deployment(
        serve.ingress(build)(),
        name="rag-attrib",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        max_ongoing_requests=2 * options["queue_size"],  # above the app's own bound, so that a full queue says so
        max_queued_requests=options["queue_size"],
        graceful_shutdown_timeout_s=LONGEST_WAIT,
        logging_config={"enable_access_log": False},
    ).bind()
