"""The names of the variables that a host gives an ACP bridge.

They are part of the protocol. The suite spells them out for itself, so that it notices if our bridge renames one.
"""

CONFIGURATION = "AI_SDK_ACP_BRIDGE_CONFIGURATION"
APP_NAME = "AI_SDK_ACP_CLIENT_APP_NAME"
APP_VERSION = "AI_SDK_ACP_CLIENT_APP_VERSION"
SPAWN_EARLY = "HARNESS_ACP_SPAWN_EARLY"
