"""One tool call of the agent, as its updates add up."""

from typing import Any, Literal

from harness._util.json_values import JsonObject, as_object, dig, is_part_of, objects, present

READ_KINDS = ("read", "search", "fetch", "think")
EDIT_KINDS = ("edit", "delete", "move")
KINDS = (*READ_KINDS, *EDIT_KINDS, "execute", "switch_mode", "other")

_STATUSES = ("pending", "in_progress", "completed", "failed")
_TERMINAL_OUTPUT = ("terminal_output_delta", "terminal_output")
_TYPED_FIELDS = {"title": str, "name": str, "content": list, "locations": list, "_meta": dict}

_Change = Literal["create", "modify", "delete"]


def has_terminal_data(update: JsonObject) -> bool:
    """Whether an update carries a command's output or exit in `_meta`, as Codex sends them."""
    return not as_object(update.get("_meta")).keys().isdisjoint((*_TERMINAL_OUTPUT, "terminal_exit"))


class ToolCallState:
    """What the agent has said of a call so far. `id` is the one that the host knows it by."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.fields: JsonObject = {}
        """The latest value of each of ACP's fields, such as `status` and `rawInput`."""
        self.changes: dict[str, _Change] = {}
        """What the call does to each path, should it succeed."""
        self.announced = False
        """Whether there has been a `tool_call` for it."""
        self.answered = False
        """Whether a permission request for it has had its answer."""
        self.refused = False
        self.approval: JsonObject | None = None
        """The `rawInput` that the host has approved, under that key."""
        self._shown_input: Any = None
        self._diffs: dict[str, list[JsonObject]] = {}  # the latest ones of each path
        self._terminal_output: list[str] = []
        self._terminal_exit: JsonObject = {}

    @property
    def kind(self) -> str | None:
        """One of `KINDS`, if the agent has given one."""
        return self.fields.get("kind")

    @property
    def input(self) -> Any:
        """The input so far, or None. It may be any JSON value."""
        return self.fields.get("rawInput")

    @property
    def awaits_input(self) -> bool:
        """Some agents never send an input. An empty one, or a call that is still pending, says that one may come."""
        return self.input == {} or (self.input is None and self.fields.get("status") == "pending")

    @property
    def ended(self) -> bool:
        """Whether the agent has reported it as completed or failed."""
        return self.fields.get("status") in ("completed", "failed")

    @property
    def succeeded(self) -> bool:
        """Whether the agent has reported it as completed."""
        return self.fields.get("status") == "completed"

    @property
    def has_printed(self) -> bool:
        """Whether its terminal has had output or an exit."""
        return bool(self._terminal_output or self._terminal_exit)

    def merge(self, update: JsonObject) -> None:
        """Take over each field that is present and of the right type."""
        self.note_announcement(update)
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
        if "_meta" in update:
            self._note_terminal(as_object(update["_meta"]))
        if "content" in self.fields or "locations" in self.fields:
            self._note_changes()

    def note_announcement(self, update: JsonObject) -> None:
        """Remember it if this update is the call's `tool_call`, which an agent may send late."""
        if update.get("sessionUpdate") == "tool_call":
            self.announced = True

    def note_answer(self, *, approved: bool) -> None:
        """Remember how a permission request for the call was answered."""
        self.answered = True
        self.refused = not approved

    def note_approved_input(self) -> None:
        """Remember that the host has approved the current input."""
        self.approval = {"rawInput": self.input}

    def note_input_shown(self) -> bool:
        """Remember that the host is given the current input, and say whether it had another."""
        changed: bool = self.input != self._shown_input
        self._shown_input = self.input
        return changed

    def merge_request(self, asked: JsonObject) -> None:
        """Merge in the call as a permission request describes it.

        OpenCode sends a description there in place of the input. So one that agrees with the input only adds to it.
        """
        known, given = as_object(self.input), as_object(asked.get("rawInput"))
        if given and self.agrees_with(asked):
            asked = asked | {"rawInput": known | given}
        self.merge(asked)

    def agrees_with(self, asked: JsonObject) -> bool:
        """Whether a permission request gives no other value for any part of the input."""
        known, given = as_object(self.input), as_object(asked.get("rawInput"))
        return all(known[key] == given[key] for key in known.keys() & given.keys())

    def describe(self, default_title: str) -> JsonObject:
        """The call in ACP's own shape, for the host's callbacks."""
        description = {"toolCallId": self.id, "title": default_title, **self.fields}
        description.pop("name", None)
        return description

    def result(self) -> Any:
        """The call's `rawOutput`, with any terminal data, or else its `content`."""
        output = self.fields.get("rawOutput")
        terminal = self._terminal()
        if terminal and (output is None or type(output) is dict):
            others = [item for item in objects(self.fields.get("content")) if item.get("type") != "terminal"]
            return terminal | present(content=others or None) | (output or {})
        return self.fields.get("rawOutput", self.fields.get("content", {}))

    def details(self, result: Any = None) -> JsonObject:
        """What the agent has said of the call besides its input and `result`."""
        details = {key: self.fields[key] for key in ("name", "title", "kind", "locations") if self.fields.get(key)}
        content = self.fields.get("content", [])
        # A closing message often takes the place of an edit's diff.
        replaced = []
        for diffs in self._diffs.values():
            replaced += [diff for diff in diffs if diff not in content]
        if replaced or (content and content is not result):
            details["content"] = replaced + content
        terminal = self._terminal()
        if terminal and not is_part_of(terminal, result):
            details["terminal"] = terminal
        return details

    def _terminal(self) -> JsonObject:
        if not self.has_printed:
            return {}
        return {"output": "".join(self._terminal_output)} | self._terminal_exit

    def _note_terminal(self, meta: JsonObject) -> None:
        """Codex sends a command's output nowhere but in these extensions, piece by piece."""
        for extension in _TERMINAL_OUTPUT:
            data = dig(meta, extension, "data")
            if type(data) is str:
                self._terminal_output.append(data)
        if ending := as_object(meta.get("terminal_exit")):
            self._terminal_exit = present(exit_code=ending.get("exit_code"), signal=ending.get("signal"))

    def _note_changes(self) -> None:
        diffs: dict[str, list[JsonObject]] = {}
        for item in objects(self.fields, "content"):
            path = item.get("path")
            if item.get("type") == "diff" and type(path) is str:
                diffs.setdefault(path, []).append(item)
                self.changes[path] = self._change_in(item)
        self._diffs |= diffs
        if self.kind in ("delete", "edit"):
            for location in objects(self.fields, "locations"):
                path = location.get("path")
                if type(path) is str:
                    self.changes.setdefault(path, "delete" if self.kind == "delete" else "modify")

    def _change_in(self, diff: JsonObject) -> _Change:
        stated = dig(diff, "_meta", "kind")
        if self.kind == "delete" or stated == "delete":
            return "delete"
        if stated == "add" or diff.get("oldText") is None:
            return "create"
        return "modify"
