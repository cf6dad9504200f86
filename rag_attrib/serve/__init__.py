"""One guard as an HTTP service, for `Guard(server=...)` and for apps in other languages."""

from ..errors import MissingExtraError

try:
    import fastapi  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn  # noqa: F401
except ImportError as error:
    raise MissingExtraError("serve") from error

from .app import create_app
from .running import serve

__all__ = ["create_app", "serve"]
