"""The frames of the bridge protocol."""

from harness._util.json_values import JsonObject

Frame = JsonObject
