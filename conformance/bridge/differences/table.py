"""The one table of where we differ from the recordings on purpose. docs/conformance.md shows it.

The corrections are applied in this order. Each is general, so a new recording needs no expectation of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conformance.bridge.differences import acp_details, acp_stream, acp_tools, deepagents_steps, deepagents_tools, host
from conformance.bridge.differences.edits import Correction
from conformance.bridge.transcript.format import AdapterName


@dataclass(frozen=True)
class Difference:
    name: str
    adapter: AdapterName | None
    correct: Correction
    how: str
    why: str


DIFFERENCES: Sequence[Difference] = (
    Difference("refusal-words", None, acp_stream.reword_refusals,
        "A user message is refused in our own words.",
        "It is another program."),
    Difference("agent-restart", "acp", acp_stream.restart_dead_agents,
        "An agent that died is started again for the next turn, if it can restore its session.",
        "Upstream fails every later turn."),
    Difference("host-calls-once", "acp", acp_tools.show_host_calls_once,
        "The agent's own report of a host tool call is hidden however late the call comes.",
        "Upstream shows a call twice if it takes over a second to arrive."),
    Difference("permission-options", "acp", acp_tools.decide_permissions,
        "A permission request needs only the option that is chosen, and is judged by the call's merged `kind`.",
        "Upstream cancels one without `reject_once`, even under `allow-all`."),
    Difference("open-calls-closed", "acp", acp_tools.close_open_calls,
        "A call that is pending or running when the turn ends is shown, with an error or an unknown outcome.",
        "Upstream never shows the first and never ends the second."),
    Difference("changes-on-success", "acp", acp_tools.report_changes_on_success,
        "`file-change` comes when its call succeeds, and says `create` or `delete` where that is what happened.",
        "Upstream reports edits that were refused or failed, and no deletion."),
    Difference("no-hold-candidates", "acp", acp_tools.describe_calls_when_shown,
        "A candidate frame may describe its call as it was at another update.",
        "We show a call as soon as it may run, where upstream holds it for a second."),
    Difference("no-hold-inputs", "acp", acp_tools.keep_announced_inputs,
        "A call that awaits approval has the input that the agent announced for it.",
        "Upstream shows `{}` if the request overtakes the held announcement."),
    Difference("mcp-calls-cancelled", "acp", acp_tools.cancel_open_mcp_calls,
        "A host tool call that the turn outlives gets an error result.",
        "Upstream leaves the agent waiting."),
    Difference("no-hold-blocks", "acp", acp_stream.split_blocks_at_calls,
        "Text before a call and text after it are two blocks.",
        "Upstream's hold lets the call overtake the first, and joins them."),
    Difference("late-updates", "acp", acp_stream.drop_late_updates,
        "Text and tool updates that come after their turn has ended are dropped.",
        "Upstream shows them as part of the next turn."),
    Difference("idle-abort", "acp", acp_stream.ignore_idle_aborts,
        "An `abort` between turns does not reach the agent.",
        "Upstream sends `session/cancel`, against BR-39."),
    Difference("agent-errors", "acp", acp_stream.explain_errors,
        "An error is in our own words, with the agent's `code` and `data` or its exit code.",
        "Upstream loses them."),
    Difference("mcp-server-words", "acp", acp_stream.reword_the_mcp_server,
        "The host-tool MCP server has its own version and error messages.",
        "It is another program."),
    Difference("call-details", "acp", acp_details.describe_outcomes,
        "An approval request and a result have the call's name, title, kind, locations and content as metadata.",
        "Upstream drops them, and with them a diff or an image beside `rawOutput`."),
    Difference("news-after-results", "acp", acp_details.mark_news_after_results,
        "The `raw` frame of an update that adds to a finished call names that call, and the host shows it.",
        "Upstream drops what comes after a result."),
    Difference("all-tokens", "acp", acp_details.count_all_tokens,
        "The input total has the cached tokens in it, and the output total the thought tokens.",
        "Upstream copies the agent's counts, which may leave them out."),
    Difference("structured-results", "acp", acp_details.structure_host_results,
        "A host tool's result is also sent as `structuredContent`.",
        "Gemini CLI fails on a result that is no object and has none."),
    Difference("null-results", "acp", acp_details.keep_null_results,
        "A host tool's null is echoed as null.",
        "Upstream echoes `{}`."),
    Difference("other-sessions", "acp", acp_details.mark_other_sessions,
        "A `raw` frame about another session says so.",
        "The host would take that session's plan or media for the turn's."),
    Difference("settings-per-turn", "deepagents", deepagents_steps.apply_each_turns_settings,
        "The model, thinking and host tools may change between turns.",
        "The recorded release keeps those of the first turn."),
    Difference("tasks-once", "deepagents", deepagents_tools.show_tasks_once,
        "A `task` whose subagent needs an approval is shown once.",
        "Upstream shows it again when it resumes."),
    Difference("output-counted-once", "deepagents", deepagents_steps.count_output_once,
        "Output tokens leave out the count in `message_start`.",
        "The count in `message_delta` already includes it."),
    Difference("input-detail", "deepagents", deepagents_steps.detail_input_tokens,
        "Usage has `noCache`, `cacheRead` and `cacheWrite`.",
        "Upstream drops them."),
    Difference("stop-reasons", "deepagents", deepagents_steps.report_stop_reasons,
        "Finish reasons are the model's.",
        "Upstream says `stop` for `max_tokens` and tool calls too."),
    Difference("output-step", "deepagents", deepagents_steps.give_output_its_own_step,
        "Structured output that follows other content has a step of its own.",
        "Upstream joins prose to the JSON, which then does not parse."),
    Difference("host-results-echoed", "deepagents", deepagents_tools.echo_host_results,
        "A host tool's result is echoed, and the model is told if it is an error.",
        "Upstream breaks BR-49 and drops `isError`."),
    Difference("subagent-results", "deepagents", deepagents_tools.finish_approved_subagent_calls,
        "A subagent's call that the host approved gets its result.",
        "Upstream shows the call and never ends it."),
    Difference("step-after-approval", "deepagents", deepagents_steps.end_steps_after_approvals,
        "A step with an approval ends after its results.",
        "Upstream ends it at the request, against BR-51."),
    Difference("every-call-answered", "deepagents", deepagents_tools.report_calls_that_never_ran,
        "A call with a bad input is shown with its error, and a refusal does not stop the step's other calls.",
        "Upstream hides the first and skips the others, even approved ones."),
    Difference("python-file-tools", "deepagents", deepagents_tools.follow_the_python_file_tools,
        "`write` replaces an existing file, and `ls` of a missing folder is an error.",
        "The Python runtime's tools work so."),
    Difference("plain-results", "deepagents", deepagents_tools.unwrap_commands,
        "`task` and `write_todos` give their text.",
        "Upstream sends a serialised LangGraph `Command`."),
    Difference("subagents-filtered", "deepagents", deepagents_tools.filter_subagents,
        "A subagent is refused a filtered tool.",
        "Upstream runs it."),
    Difference("failures-flagged", "deepagents", deepagents_tools.flag_failures,
        "A failed, refused or filtered call has `isError`, for the host and for the model.",
        "Upstream reports them as successes."),
    Difference("closed-before-error", "deepagents", deepagents_steps.close_before_errors,
        "The open block is ended before an `error`, and open calls get an error result.",
        "Upstream leaves them open, and an abort does not end its wait for an approval."),
    Difference("delete-tool", "deepagents", deepagents_tools.offer_delete,
        "The model is also offered `delete`.",
        "The Python runtime has that tool."),
    Difference("filtered-tools-hidden", "deepagents", deepagents_tools.hide_filtered_tools,
        "The model is not offered filtered tools.",
        "Upstream offers them and refuses each call."),
    Difference("model-errors", "deepagents", deepagents_steps.reword_errors,
        "An error is in the Python client's words, with the API's status and message.",
        "It is another client."),
)  # fmt: skip

HOST_DIFFERENCES: Sequence[Difference] = (
    Difference("extra-fields", None, host.add_extra_fields,
        "`start` may have `turnId`, `rawEvents` and `restartAgent`, and `tool-result` may have `toolResult`.",
        "They serve reruns and speed, and a bridge ignores fields that it does not know."),
    Difference("home-skill-root", "deepagents", host.add_the_home_skill_root,
        "`skillsPaths` always lists the home directory's root too.",
        "Later upstream releases do so, since skills may change between turns."),
    Difference("none-is-nothing", None, host.send_null_for_nothing,
        "A tool's output may be null or left out.",
        "Python has one value for both."),
    Difference("readable-names", "acp", host.name_undeclared_calls,
        "A call to an undeclared tool is `dynamic` and has a readable name.",
        "Upstream shows it as an invalid call named `acp_tool_<id>`."),
    Difference("paths-only", None, host.shorten_only_paths,
        "Only a file change's path and a built-in tool's path argument are shown relative to the work directory.",
        "Upstream also rewrites commands, file contents and results, so an approval can show another command."),
)  # fmt: skip

NOTES: Mapping[tuple[AdapterName, str], Difference] = {
    ("deepagents", "tool-filtering-subagent"): Difference(
        "tool-filtering-subagent", "deepagents", deepagents_tools.leave_files_untouched,
        "The file `ran` is not made.",
        "Upstream's subagent ran `touch ran` although `bash` was filtered out."),
}  # fmt: skip
"""Defects that change the course of one scenario. A note that no longer applies fails the run."""
