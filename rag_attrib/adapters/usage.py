"""The token counts in a provider's replies, which hold nothing of a draft."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .fields import fields_of

_USAGE = ("usage", "usage_metadata")


def usage_in(*replies: Any) -> dict[str, Any]:
    """The sum of the counts in some raw replies, or in some messages' extras, under the provider's names."""
    total: dict[str, Any] = {}
    for reply in (fields_of(reply) or {} for reply in replies):
        reply = fields_of(reply.get("response")) or reply  # the last event of a Responses stream
        total = _added(total, {key: value for key, value in reply.items() if key in _USAGE or key.endswith("_tokens")})
    return total


def _added(total: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    summed = dict(total)
    for key, value in more.items():
        if isinstance(value, int):
            summed[key] = summed.get(key, 0) + value
        elif fields := fields_of(value):
            summed[key] = _added(summed.get(key, {}), fields)
    return summed
