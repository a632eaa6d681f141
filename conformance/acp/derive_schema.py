"""Derives `fixtures/acp/schema.json` from the npm package `@agentclientprotocol/sdk`.

    python -m conformance.acp.derive_schema tests/peers/node_modules/acp-schema > fixtures/acp/schema.json

Only the structure is kept. The source is the unstable v1 schema, a superset, so a draft field is not taken for a
custom one.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

_NOT_STRUCTURE = {"description", "title", "default", "format", "discriminator"}
_ENVELOPES = {side + kind for side, kind in product(("Agent", "Client"), ("Request", "Response", "Notification"))}


def derive(package: Path) -> str:
    """Return the text of `schema.json`, given the folder of the npm package."""
    about = json.loads((package / "package.json").read_bytes())
    definitions = json.loads((package / "schema" / "v1" / "schema.unstable.json").read_bytes())["$defs"]
    methods: dict[str, dict[str, str]] = {"request": {}, "notification": {}, "response": {}}
    for name, definition in definitions.items():
        if method := definition.get("x-method"):
            kind = next(kind for kind in methods if name.lower().endswith(kind))
            # `x-side` is the side that serves the method. We keep what an agent sends.
            if definition["x-side"] != ("client" if kind == "response" else "agent"):
                methods[kind][method] = name
    head = {
        "$comment": f"The structure of the ACP v1 schema in {about['name']} {about['version']}, without its prose. "
        f"Copyright Zed Industries, Inc. and contributors, licensed under {about['license']}.",
        "sentByAgent": methods,
    }
    lines = [
        f"  {json.dumps(name)}: {json.dumps(_structure(definition))}"
        for name, definition in definitions.items()
        if name not in _ENVELOPES
    ]
    return json.dumps(head, indent=1).removesuffix("\n}") + ',\n "$defs": {\n' + ",\n".join(lines) + "\n }\n}\n"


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
    sys.stdout.write(derive(Path(sys.argv[1])))
