"""One tool call of the agent, as its updates add up."""

from typing import Any

from harness._util.json_values import JsonObject, as_object, is_part_of, objects, present

READ_KINDS = ("read", "search", "fetch", "think")
EDIT_KINDS = ("edit", "delete", "move")
KINDS = (*READ_KINDS, *EDIT_KINDS, "execute", "switch_mode", "other")

_STATUSES = ("pending", "in_progress", "completed", "failed")
_TERMINAL_OUTPUT = ("terminal_output_delta", "terminal_output")
_TYPED_FIELDS = {"title": str, "name": str, "content": list, "locations": list, "_meta": dict}


def has_terminal_data(update: JsonObject) -> bool:
    return not as_object(update.get("_meta")).keys().isdisjoint((*_TERMINAL_OUTPUT, "terminal_exit"))


class ToolCallState:
    def __init__(self, id: str) -> None:
        self.id = id
        self.fields: JsonObject = {}
        self.changes: dict[str, str] = {}
        """What the call does to each path, should it succeed."""
        self.announced = False
        """Whether there has been a `tool_call` for it."""
        self.answered = False
        """Whether a permission request for it has had its answer."""
        self.refused = False
        self.shown_input: Any = None
        """The input as the host knows it."""
        self._diffs: dict[str, list[JsonObject]] = {}  # the latest ones of each path
        self._terminal_output: list[str] = []
        self._terminal_exit: JsonObject = {}

    @property
    def kind(self) -> str | None:
        return self.fields.get("kind")

    @property
    def input(self) -> Any:
        return self.fields.get("rawInput")

    @property
    def awaits_input(self) -> bool:
        """Some agents never send an input. An empty one, or a call that is still pending, says that one may come."""
        return self.input == {} or (self.input is None and self.fields.get("status") == "pending")

    @property
    def ended(self) -> bool:
        return self.fields.get("status") in ("completed", "failed")

    @property
    def succeeded(self) -> bool:
        return self.fields.get("status") == "completed"

    def merge(self, update: JsonObject) -> None:
        """Take over each field that is present and of the right type."""
        self.announced |= update.get("sessionUpdate") == "tool_call"
        for field, value in update.items():
            if field == "rawInput" and self.input and is_part_of(value, self.input):
                continue  # agents repeat an input in short, or as {}
            if (
                type(value) is _TYPED_FIELDS.get(field)
                or (field in ("rawInput", "rawOutput") and value is not None)
                or (field == "kind" and value in KINDS)
                or (field == "status" and value in _STATUSES)
            ):
                self.fields[field] = value
        self._note_terminal(as_object(update.get("_meta")))
        self._note_changes()

    def merge_request(self, asked: JsonObject) -> None:
        """OpenCode asks with an account of the call in place of its input. So what agrees with the input adds to it."""
        known, given = as_object(self.input), as_object(asked.get("rawInput"))
        self.merge(asked | {"rawInput": known | given} if given and self.agrees_with(asked) else asked)

    def agrees_with(self, asked: JsonObject) -> bool:
        """Whether a permission request gives no other value for any part of the input."""
        known, given = as_object(self.input), as_object(asked.get("rawInput"))
        return all(known[key] == given[key] for key in known.keys() & given.keys())

    def describe(self, default_title: str) -> JsonObject:
        return {"toolCallId": self.id, "title": default_title} | {k: v for k, v in self.fields.items() if k != "name"}

    def result(self) -> Any:
        output = self.fields.get("rawOutput")
        if (terminal := self._terminal()) and (output is None or type(output) is dict):
            others = [item for item in objects(self.fields.get("content")) if item.get("type") != "terminal"]
            return terminal | present(content=others or None) | (output or {})
        return self.fields.get("rawOutput", self.fields.get("content", {}))

    def details(self, result: Any = None) -> JsonObject:
        """What the agent has said of the call besides its input and `result`."""
        details = {key: self.fields[key] for key in ("name", "title", "kind", "locations") if self.fields.get(key)}
        content = self.fields.get("content", [])
        # A closing message often takes the place of an edit's diff.
        replaced = [diff for diffs in self._diffs.values() for diff in diffs if diff not in content]
        if replaced or (content and content is not result):
            details["content"] = replaced + content
        if not is_part_of(terminal := self._terminal(), result):
            details["terminal"] = terminal
        return details

    def _terminal(self) -> JsonObject:
        if not (self._terminal_output or self._terminal_exit):
            return {}
        return {"output": "".join(self._terminal_output)} | self._terminal_exit

    def _note_terminal(self, meta: JsonObject) -> None:
        """Codex sends a command's output nowhere but in these extensions, piece by piece."""
        for extension in _TERMINAL_OUTPUT:
            if type(data := as_object(meta.get(extension)).get("data")) is str:
                self._terminal_output.append(data)
        if ending := as_object(meta.get("terminal_exit")):
            self._terminal_exit = present(exit_code=ending.get("exit_code"), signal=ending.get("signal"))

    def _note_changes(self) -> None:
        deletes = self.kind == "delete"
        diffs: dict[str, list[JsonObject]] = {}
        for diff in objects(self.fields.get("content")):
            if diff.get("type") == "diff" and type(path := diff.get("path")) is str:
                diffs.setdefault(path, []).append(diff)
                stated = as_object(diff.get("_meta")).get("kind")
                if deletes or stated == "delete":
                    self.changes[path] = "delete"
                else:
                    self.changes[path] = "create" if stated == "add" or diff.get("oldText") is None else "modify"
        self._diffs |= diffs
        if deletes or self.kind == "edit":
            for location in objects(self.fields.get("locations")):
                if type(path := location.get("path")) is str:
                    self.changes.setdefault(path, "delete" if deletes else "modify")
