"""The one table of where we differ from the recordings on purpose. docs/conformance.md shows it.

The corrections are applied in this order. Each is general, so a new recording needs no expectation of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conformance.bridge.differences import (
    acp_details,
    acp_stream,
    acp_tools,
    deepagents_steps,
    deepagents_tools,
    deepagents_unrun,
    host,
    wording,
)
from conformance.bridge.differences.edits import Correction
from conformance.bridge.transcript.format import AdapterName


@dataclass(frozen=True)
class Difference:
    """One way in which we differ from upstream. With no `adapter`, it holds for both."""

    name: str
    adapter: AdapterName | None
    correct: Correction
    why: str

    @property
    def how(self) -> str:
        """What we do, in the words of the correction's docstring."""
        return str(self.correct.__doc__)


DIFFERENCES: Sequence[Difference] = (
    Difference("refusal-words", None, wording.reword_refusals,
        "It is another program."),
    Difference("agent-restart", "acp", acp_stream.restart_dead_agents,
        "Upstream fails every later turn."),
    Difference("host-calls-once", "acp", acp_tools.show_host_calls_once,
        "Upstream shows a call twice if it takes over a second to arrive."),
    Difference("permission-options", "acp", acp_tools.decide_permissions,
        "Upstream cancels one without `reject_once`, even under `allow-all`."),
    Difference("open-calls-closed", "acp", acp_tools.close_open_calls,
        "Upstream never shows the first and never ends the second."),
    Difference("changes-on-success", "acp", acp_tools.report_changes_on_success,
        "Upstream reports edits that were refused or failed, and no deletion."),
    Difference("no-hold-candidates", "acp", acp_tools.describe_calls_when_shown,
        "We show a call as soon as it may run, where upstream holds it for a second."),
    Difference("no-hold-inputs", "acp", acp_tools.keep_announced_inputs,
        "Upstream shows `{}` if the request overtakes the held announcement."),
    Difference("mcp-calls-cancelled", "acp", acp_tools.cancel_open_mcp_calls,
        "Upstream leaves the agent waiting."),
    Difference("no-hold-blocks", "acp", acp_stream.split_blocks_at_calls,
        "Upstream's hold lets the call overtake the first, and joins them."),
    Difference("late-updates", "acp", acp_stream.drop_late_updates,
        "Upstream shows them as part of the next turn."),
    Difference("idle-abort", "acp", acp_stream.ignore_idle_aborts,
        "Upstream sends `session/cancel`, against BR-39."),
    Difference("agent-errors", "acp", wording.reword_agent_errors,
        "Upstream loses them."),
    Difference("mcp-server-words", "acp", wording.reword_the_mcp_server,
        "It is another program."),
    Difference("call-details", "acp", acp_details.describe_outcomes,
        "Upstream drops them, and with them a diff or an image beside `rawOutput`."),
    Difference("news-after-results", "acp", acp_details.mark_updates_after_results,
        "Upstream drops what comes after a result."),
    Difference("all-tokens", "acp", acp_details.count_all_tokens,
        "Upstream copies the agent's counts, which may leave them out."),
    Difference("structured-results", "acp", acp_details.structure_host_results,
        "Gemini CLI fails on a result that is no object and has none."),
    Difference("null-results", "acp", acp_details.keep_null_results,
        "Upstream echoes `{}`."),
    Difference("other-sessions", "acp", acp_details.mark_other_sessions,
        "The host would take that session's plan or media for the turn's."),
    Difference("settings-per-turn", "deepagents", deepagents_steps.apply_each_turns_settings,
        "The recorded release keeps those of the first turn."),
    Difference("tasks-once", "deepagents", deepagents_tools.show_tasks_once,
        "Upstream shows it again when it resumes."),
    Difference("output-counted-once", "deepagents", deepagents_steps.count_output_once,
        "The count in `message_delta` already includes it."),
    Difference("input-detail", "deepagents", deepagents_steps.detail_input_tokens,
        "Upstream drops them."),
    Difference("stop-reasons", "deepagents", deepagents_steps.report_stop_reasons,
        "Upstream says `stop` for `max_tokens` and tool calls too."),
    Difference("output-step", "deepagents", deepagents_steps.give_output_its_own_step,
        "Upstream joins prose to the JSON, which then does not parse."),
    Difference("host-results-echoed", "deepagents", deepagents_tools.echo_host_results,
        "Upstream breaks BR-49 and drops `isError`."),
    Difference("subagent-results", "deepagents", deepagents_tools.finish_approved_subagent_calls,
        "Upstream shows the call and never ends it."),
    Difference("step-after-approval", "deepagents", deepagents_steps.end_steps_after_approvals,
        "Upstream ends it at the request, against BR-51."),
    Difference("every-call-answered", "deepagents", deepagents_unrun.answer_every_call,
        "Upstream hides the first and skips the others, even approved ones."),
    Difference("python-file-tools", "deepagents", deepagents_tools.follow_the_python_file_tools,
        "The Python runtime's tools work so."),
    Difference("plain-results", "deepagents", deepagents_tools.unwrap_commands,
        "Upstream sends a serialised LangGraph `Command`."),
    Difference("subagents-filtered", "deepagents", deepagents_tools.filter_subagents,
        "Upstream runs it."),
    Difference("failures-flagged", "deepagents", deepagents_tools.flag_failures,
        "Upstream reports them as successes."),
    Difference("closed-before-error", "deepagents", deepagents_steps.close_before_errors,
        "Upstream leaves them open, and an abort does not end its wait for an approval."),
    Difference("delete-tool", "deepagents", deepagents_tools.offer_delete,
        "The Python runtime has that tool."),
    Difference("filtered-tools-hidden", "deepagents", deepagents_tools.hide_filtered_tools,
        "Upstream offers them and refuses each call."),
    Difference("model-errors", "deepagents", wording.reword_model_errors,
        "It is another client."),
)  # fmt: skip

HOST_DIFFERENCES: Sequence[Difference] = (
    Difference("extra-fields", None, host.add_extra_fields,
        "They serve reruns and speed, and a bridge ignores fields that it does not know."),
    Difference("home-skill-root", "deepagents", host.add_the_home_skill_root,
        "Later upstream releases do so, since skills may change between turns."),
    Difference("none-is-nothing", None, host.send_null_for_nothing,
        "Python has one value for both."),
    Difference("readable-names", "acp", host.name_undeclared_calls,
        "Upstream shows it as an invalid call named `acp_tool_<id>`."),
    Difference("paths-only", None, host.shorten_only_paths,
        "Upstream also rewrites commands, file contents and results, so an approval can show another command."),
)  # fmt: skip

NOTES: Mapping[tuple[AdapterName, str], Difference] = {
    ("deepagents", "tool-filtering-subagent"): Difference(
        "tool-filtering-subagent", "deepagents", deepagents_tools.leave_files_untouched,
        "Upstream's subagent ran `touch ran` although `bash` was filtered out."),
}  # fmt: skip
"""Defects that change the course of one scenario. A note that no longer applies fails the run."""
