"""Pages of a list. A cursor names the last item seen, so deleting while paging skips nothing."""

import base64
from collections.abc import Iterable

from harness._util.json_values import JsonObject
from mock_sandbox.vercel_api.errors import bad_request
from mock_sandbox.vercel_api.inputs import ListQuery


def page(title: str, items: Iterable[JsonObject], listing: ListQuery) -> JsonObject:
    def place(item: JsonObject) -> str:
        value = item.get(listing.sort_by, "")
        return f"{value:020}\0" if isinstance(value, int) else f"{value}\0"

    descending = listing.sort_order == "desc"
    placed = {place(item) + (item.get("id") or item["name"]): item for item in items}
    places = sorted(placed, reverse=descending)
    if listing.cursor:
        try:
            last = base64.b16decode(listing.cursor).decode()
        except ValueError:
            raise bad_request("cursor: not one that this server gave") from None
        places = [one for one in places if (one < last if descending else one > last)]
    shown = places[: listing.limit]
    cursor = base64.b16encode(shown[-1].encode()).decode() if len(places) > len(shown) else None
    return {title: [placed[one] for one in shown], "pagination": {"count": len(shown), "next": cursor}}
