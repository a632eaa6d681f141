from dataclasses import replace

from harness.sandbox.project import PathChange, TransferReport
from mock_sandbox.conversation.changes import show_diff, show_outcomes
from mock_sandbox.conversation.json_view import JsonView
from mock_sandbox.conversation.view import View

EDIT = PathChange("src/a.py", "modified", contents=(b"one\n", b"two\n"))
EDIT_SHOWN = ["modified src/a.py (not applied)", "  @@ -1 +1 @@", "  -one", "  +two"]
VENV = [PathChange(f"venv/lib/{number}.py", "added", contents=(b"", b"x\n" * 3)) for number in range(1200)]


def shown(capsys, changes, in_full=None, view=View):
    show_diff(view(), TransferReport(changes, []), in_full=in_full, how_to_see_all="Ask.")
    return "".join(capsys.readouterr()).splitlines()


def test_a_short_diff_is_whole(capsys):
    assert shown(capsys, [EDIT]) == EDIT_SHOWN


def test_a_full_folder_is_one_line_and_hides_no_other_change(capsys):
    assert shown(capsys, [EDIT, *VENV]) == [
        "added 1,200 paths in venv/ (not applied)",
        *EDIT_SHOWN,
        "This is a summary of 1,201 changes. Ask.",
    ]


def test_long_files_are_counted(capsys):
    long = PathChange("lock", "added", contents=(b"", b"x\n" * 301))
    assert shown(capsys, [long, EDIT])[:2] == [
        "added lock +301 -0 (not applied)",
        "modified src/a.py +1 -1 (not applied)",
    ]


def test_a_path_or_everything_can_be_shown_in_full_and_a_program_gets_it_all(capsys):
    changes = [EDIT, *VENV]
    assert shown(capsys, changes, "./src/") == shown(capsys, changes, "src/a.py") == EDIT_SHOWN
    assert shown(capsys, changes, "sr") == ["No changes in sr."]
    assert len(shown(capsys, changes, ".")) == 4 + 5 * 1200
    assert len(shown(capsys, changes, view=JsonView)) == 1201


def test_a_summary_of_an_apply_names_each_conflict(capsys):
    changes = [replace(change, applied=True) for change in VENV]
    changes[7] = replace(changes[7], note="the agent's is 7.py.agent")
    show_outcomes(View(), TransferReport(changes, []), in_full=False)
    assert capsys.readouterr().err.splitlines() == [
        "added 1,199 paths in venv/ (applied)",
        "added venv/lib/7.py (the agent's is 7.py.agent)",
    ]
