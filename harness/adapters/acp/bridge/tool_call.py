"""One tool call of the agent, as its updates add up."""

from typing import Any

from harness.adapters.acp.bridge.values import Object, as_object, objects, present

READ_KINDS = ("read", "search", "fetch", "think")
EDIT_KINDS = ("edit", "delete", "move")
KINDS = (*READ_KINDS, *EDIT_KINDS, "execute", "switch_mode", "other")

_STATUSES = ("pending", "in_progress", "completed", "failed")
_TYPED_FIELDS = {"title": str, "name": str, "content": list, "locations": list, "_meta": dict}


class ToolCall:
    def __init__(self, id: str) -> None:
        self.id = id
        self.fields: Object = {}
        self.changes: dict[str, str] = {}
        """What the call does to each path, should it succeed."""
        self._terminal_output: list[str] = []
        self._terminal_exit: Object = {}

    @property
    def kind(self) -> str | None:
        return self.fields.get("kind")

    @property
    def input(self) -> Any:
        return self.fields.get("rawInput")

    @property
    def ended(self) -> bool:
        return self.fields.get("status") in ("completed", "failed")

    @property
    def succeeded(self) -> bool:
        return self.fields.get("status") == "completed"

    def merge(self, update: Object) -> None:
        """Take over each field that is present and of the right type."""
        for field, value in update.items():
            if (
                type(value) is _TYPED_FIELDS.get(field)
                or (field in ("rawInput", "rawOutput") and value is not None)
                or (field == "kind" and value in KINDS)
                or (field == "status" and value in _STATUSES)
            ):
                self.fields[field] = value
        self._note_terminal(as_object(update.get("_meta")))
        self._note_changes()

    def describe(self, default_title: str) -> Object:
        return {"toolCallId": self.id, "title": default_title} | {k: v for k, v in self.fields.items() if k != "name"}

    def result(self) -> Any:
        output = self.fields.get("rawOutput")
        if (self._terminal_output or self._terminal_exit) and (output is None or type(output) is dict):
            others = [item for item in objects(self.fields.get("content")) if item.get("type") != "terminal"]
            terminal = present(output="".join(self._terminal_output), content=others or None)
            return terminal | self._terminal_exit | (output or {})
        return self.fields.get("rawOutput", self.fields.get("content", {}))

    def _note_terminal(self, meta: Object) -> None:
        """Codex sends a command's output nowhere but in these extensions, piece by piece."""
        for extension in ("terminal_output_delta", "terminal_output"):
            if type(data := as_object(meta.get(extension)).get("data")) is str:
                self._terminal_output.append(data)
        if ending := as_object(meta.get("terminal_exit")):
            self._terminal_exit = present(exit_code=ending.get("exit_code"), signal=ending.get("signal"))

    def _note_changes(self) -> None:
        deletes = self.kind == "delete"
        for diff in objects(self.fields.get("content")):
            if diff.get("type") == "diff" and type(path := diff.get("path")) is str:
                if deletes or as_object(diff.get("_meta")).get("kind") == "delete":
                    self.changes[path] = "delete"
                else:
                    self.changes[path] = "create" if diff.get("oldText") is None else "modify"
        if deletes or self.kind == "edit":
            for location in objects(self.fields.get("locations")):
                if type(path := location.get("path")) is str:
                    self.changes.setdefault(path, "delete" if deletes else "modify")
