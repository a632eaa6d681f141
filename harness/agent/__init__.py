"""`HarnessAgent`, its sessions and their turns.

A turn runs from a prompt to the runtime's `finish`. A slice is the share of a turn that one call returns.

    Runtime ─ events ─► Turn ─► TurnMachine ─ parts ─► Slice ─► Stream and its views
       ▲                 │ (I/O)     (pure)           (steps, result, callbacks)
       └─── answers ─────┴─ ToolRunner
"""
