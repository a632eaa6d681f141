"""Derives the schemas in `fixtures/acp` from the npm package `@agentclientprotocol/sdk`.

    python -m conformance.acp.derive_schema tests/peers/node_modules/acp-schema 1 > fixtures/acp/schema.json
    python -m conformance.acp.derive_schema tests/peers/node_modules/acp-schema 2 > fixtures/acp/schema-v2.json

Only the structure is kept. The source is the unstable schema, a superset, so a draft field is not taken for a
custom one.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

_NOT_STRUCTURE = {"description", "title", "default", "format", "discriminator"}
_ENVELOPES = {side + kind for side, kind in product(("Agent", "Client"), ("Request", "Response", "Notification"))}


def derive(package: Path, version: int = 1) -> str:
    """Return the text of a protocol version's schema, given the folder of the npm package."""
    about = json.loads((package / "package.json").read_bytes())
    definitions = json.loads((package / "schema" / f"v{version}" / "schema.unstable.json").read_bytes())["$defs"]
    head = {
        "$comment": f"The structure of the ACP v{version} schema in {about['name']} {about['version']}, "
        f"without its prose. Copyright Zed Industries, Inc. and contributors, licensed under {about['license']}.",
        "sentByAgent": _sent_by("agent", definitions),
        "sentByClient": _sent_by("client", definitions),
    }
    lines = [
        f"  {json.dumps(name)}: {json.dumps(_structure(definition))}"
        for name, definition in definitions.items()
        if name not in _ENVELOPES
    ]
    return json.dumps(head, indent=1).removesuffix("\n}") + ',\n "$defs": {\n' + ",\n".join(lines) + "\n }\n}\n"


def _sent_by(sender: str, definitions: dict[str, Any]) -> dict[str, dict[str, str]]:
    methods: dict[str, dict[str, str]] = {"request": {}, "notification": {}, "response": {}}
    for name, definition in definitions.items():
        server = definition.get("x-side")
        if "x-method" in definition and server != "proxy":
            kind = next(kind for kind in methods if name.lower().endswith(kind))
            if server not in ("agent", "client") or (server == sender) == (kind == "response"):
                methods[kind][definition["x-method"]] = name
    return methods


def _structure(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_structure(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    structure = {}
    for key, value in schema.items():
        if key == "properties":  # a property may well be called `title`
            structure[key] = {name: _structure(field) for name, field in value.items()}
        elif key not in _NOT_STRUCTURE and not key.startswith("x-"):
            structure[key] = _structure(value)
    return structure


if __name__ == "__main__":
    sys.stdout.write(derive(Path(sys.argv[1]), int(sys.argv[2])))
