"""Pages of a list. A cursor names the last item seen, so deleting while paging skips nothing."""

import base64
import operator
from collections.abc import Iterable

from harness._util.json_values import JsonObject
from mock_sandbox.vercel_api.errors import bad_request
from mock_sandbox.vercel_api.inputs import ListQuery


def page(title: str, items: Iterable[JsonObject], listing: ListQuery) -> JsonObject:
    """The response with the page that `listing` asks for, under the key `title`. A bad cursor raises `ApiError`."""
    descending = listing.sort_order == "desc"
    by_key = {_sort_key(item, listing.sort_by): item for item in items}
    keys = sorted(by_key, reverse=descending)
    if listing.cursor:
        last_seen = _key_in(listing.cursor)
        comes_after = operator.lt if descending else operator.gt
        keys = [key for key in keys if comes_after(key, last_seen)]
    shown = keys[: listing.limit]
    cursor = base64.b16encode(shown[-1].encode()).decode() if len(keys) > len(shown) else None
    return {title: [by_key[key] for key in shown], "pagination": {"count": len(shown), "next": cursor}}


def _sort_key(item: JsonObject, field: str) -> str:
    """A text that sorts as the field does, with ties broken by the item's id or name."""
    value = item.get(field, "")
    if isinstance(value, int):
        value = f"{value:020}"
    identity = item["id"] if "id" in item else item["name"]
    return f"{value}\0{identity}"


def _key_in(cursor: str) -> str:
    try:
        return base64.b16decode(cursor).decode()
    except ValueError:
        raise bad_request("cursor: not one that this server gave") from None
