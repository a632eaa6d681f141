"""The events for ACP updates that the wire protocol has no frame for, and that so reach the host as `raw`."""

import base64

from pydantic import ValidationError

from harness._util.codec import mend
from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.translator import CHUNK_BLOCKS, TOOL_UPDATES, USER_CHUNK
from harness.protocol.events import ContextUsage, Event, File, Metadata, Plan, Raw, Source, Update


def typed_event(raw: Raw) -> Event | None:
    """The event for the ACP update in a `raw` frame. One that is unknown or malformed becomes an `Update`.

    None if the update has frames of its own, or is left out.
    """
    update = as_object(raw.raw_value)
    kind = update.get("sessionUpdate")
    if type(kind) is not str or kind == USER_CHUNK or raw.other_session:
        return None
    fields = {key: value for key, value in update.items() if key != "sessionUpdate"}
    try:
        if kind in TOOL_UPDATES:
            if raw.after_result_of is None:
                return None
            fields["toolCallId"] = raw.after_result_of
        elif kind == "plan":
            return Plan.model_validate(update | {"type": "plan", "seq": raw.seq})
        elif kind == "usage_update":
            return ContextUsage.model_validate(update | {"type": "context-usage", "seq": raw.seq})
        elif kind in CHUNK_BLOCKS:
            if as_object(update.get("content")).get("type") == "text":
                return None
            return _content_event(update, raw.seq)
    except ValidationError:
        pass  # a malformed update never fails a turn
    return Update(seq=raw.seq, kind=kind, fields=fields) if fields.keys() - {"_meta"} else None


def _content_event(update: JsonObject, seq: int) -> Event:
    """Raises `ValidationError` for content that is neither a link nor has data."""
    block = as_object(update.get("content"))
    rest = block | as_object(block.get("resource")) | {"messageId": update.get("messageId")}
    media_type = rest.pop("mimeType", None)
    is_thought = update["sessionUpdate"] == "agent_thought_chunk"
    if block.get("type") == "resource_link":
        url = rest.pop("uri", None)
        title = rest.pop("title", None) or rest.get("name")
        metadata = _metadata(rest | {"thought": is_thought or None})
        return Source(seq=seq, url=url, title=title, media_type=media_type, harness_metadata=metadata)
    data = rest.pop("data", rest.pop("blob", None))
    text = rest.pop("text", None)
    if isinstance(text, str):
        media_type = media_type or "text/plain"
        data = base64.b64encode(mend(text).encode()).decode()
    return File(
        type="reasoning-file" if is_thought else "file",
        seq=seq,
        media_type=media_type or "application/octet-stream",
        data=data,
        harness_metadata=_metadata(rest),
    )


def _metadata(fields: JsonObject) -> Metadata | None:
    kept = {key: value for key, value in fields.items() if value is not None and key not in ("type", "resource")}
    return {"acp": kept} if kept else None
