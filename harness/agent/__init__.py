"""`HarnessAgent`, its sessions and their turns.

A turn runs from a prompt to the runtime's `finish`. It can take several calls: `generate` or `stream` starts it, and
after a pause `continue_generate` or `continue_stream` takes it further. A turn has one driver, and each call a reader.

    Runtime ─ events ─► TurnDriver ─ parts ─► TurnReader ─► Stream and its views
       ▲                 │  (I/O)             (steps, result, callbacks)
       └─── answers ─────┤
                         ├─ TurnMachine (pure: events in, parts and effects out)
                         └─ ToolRunner (runs host tools)
"""
