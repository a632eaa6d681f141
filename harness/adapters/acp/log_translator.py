"""What a watcher sees of the events in a turn's log. It answers nothing, and shares no state with the turn's host."""

from harness._util.json_values import as_object
from harness.adapters.acp.presenter import Presenter
from harness.adapters.acp.questions import QuestionHandler
from harness.adapters.acp.settings import AcpSettings
from harness.adapters.acp.updates import typed_event
from harness.protocol.events import Event, Extension, Raw, ToolCall, ToolResult
from harness.turn_log import LoggedTurn


class LogTranslator:
    """Translates the batches of one turn, from its start."""

    def __init__(self, settings: AcpSettings, turn: LoggedTurn) -> None:
        self._presenter = Presenter({}, {*settings.builtin_tools, *turn.tool_names}, settings.is_mcp_tool_call)
        self._questions = None
        if asking := settings.ask_user_questions:
            self._questions = QuestionHandler(asking, settings.harness_id, {}, lambda id, output: None)

    def __call__(self, events: list[Event]) -> list[Event]:
        """Return what the consumer gets for `events`."""
        shown: list[Event] = []
        for event in events:
            if type(event) is ToolCall:
                shown.append(self._presenter.call(event))
            elif type(event) is ToolResult:
                shown.append(self._presenter.result(event))
            elif type(event) is Raw:
                shown += filter(None, [event, typed_event(event)])
            elif type(event) is not Extension:
                shown.append(event)
            elif event.type == "acp-tool-call-candidate":
                self._presenter.candidate(as_object(event.frame.get("toolCall")))
            elif event.type == "acp-question-request" and self._questions:
                shown += filter(None, [self._questions.request(event.frame, event.seq)])
        return shown
