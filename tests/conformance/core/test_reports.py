"""Verdicts, and the reports that are made from them."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from conformance.core.reports import files, terminal
from conformance.core.reports.text import stderr_rows
from conformance.core.results import CaseResult, MessageCounts, Report, SequenceMessage
from tests.support.needs import require

HOSTILE = "<script>document.title='run'</script><img src=x onerror=alert(1)>\x1b[31m[bold]\0\ud83d\uffff"


def report(*results):
    return Report(title="Suite", results=results, facts={"agent": HOSTILE})


def result(status, level="must", **fields):
    return CaseResult(id=fields.pop("id", f"{level}-{status}"), status=status, level=level, **fields)


def hostile_report():
    messages = [
        SequenceMessage("host", "bridge", f"message {n}", {"n": n}, line=n, marked=n == 30) for n in range(1, 100)
    ]
    messages[29] = SequenceMessage("bridge", HOSTILE, HOSTILE, {HOSTILE: HOSTILE}, line=30, marked=True)
    texts = dict.fromkeys(("id", "detail", "title", "group", "remedy", "stderr", "scenario"), HOSTILE)
    failure = result("fail", diff=f"- {HOSTILE}\n+ other", link="javascript:alert(1)", messages=messages, **texts)
    return report(result("pass"), failure, result("not-exercised", detail=HOSTILE), result("fail", "should"))


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([], "incomplete"),
        ([result("pass"), result("not-applicable"), result("fail", "should"), result("fail", "info")], "pass"),
        ([result("pass"), result("fail", known=True), result("not-exercised", essential=False)], "pass"),
        ([result("pass"), result("not-exercised", "should")], "incomplete"),
        ([result("fail", "data-loss"), result("not-exercised")], "fail"),
        ([result("fail")], "fail"),
        ([result("not-applicable"), result("not-exercised", essential=False)], "incomplete"),
        ([result("not-applicable"), result("fail", "should")], "pass"),
    ],
)
def test_verdict(results, verdict):
    assert report(*results).verdict == verdict


def test_json_keeps_every_character():
    data = json.loads(files.as_json(hostile_report()))
    assert (data["version"], data["verdict"]) == (1, "fail")
    assert [(one["level"], one["status"]) for one in data["results"]][:2] == [("must", "pass"), ("must", "fail")]
    assert data["results"][1]["detail"] == HOSTILE


def test_junit_is_well_formed_and_counts_only_what_decides_the_verdict():
    suite = ElementTree.fromstring(files.as_junit(hostile_report())).find("testsuite")
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "<script>" in suite.find("testcase/failure").text


def counted_report(cases):
    counted = [result("pass", id=f"case-{n}", group="ends", compared=MessageCounts(7, 3, 2, n)) for n in range(cases)]
    return report(*counted, result("pass", group="rules"))


def test_each_file_has_the_message_counts_in_total_and_for_each_case():
    data = json.loads(files.as_json(counted_report(2)))
    assert data["compared"] == {"as_recorded": 14, "corrected": 6, "waived": 4, "rules_only": 1}
    assert [one["compared"] and one["compared"]["rules_only"] for one in data["results"]] == [0, 1, None]
    suite = ElementTree.fromstring(files.as_junit(counted_report(2))).find("testsuite")
    waived = "properties/property[@name='compared.waived']"
    assert [one.get("value") for one in (suite.find(waived), *suite.findall(f"testcase/{waived}"))] == ["4", "2", "2"]
    text = " ".join(re.sub("<[^>]*>", " ", files.as_html(counted_report(2)).decode()).split())
    assert "as recorded corrected waived rules only ends 14 6 4 1 total 14 6 4 1" in text
    assert "Messages: 7 as recorded, 3 corrected, 2 waived, 1 rules only" in text


@pytest.mark.parametrize(
    ("cases", "rows"), [(2, "case-0 7 3 2 0 case-1 7 3 2 1 total 14 6 4 1"), (30, "ends 210 90 60 435 total 210")]
)
def test_the_summary_has_the_message_counts_by_case_or_else_by_group(capsys, cases, rows):
    terminal.print_summary(counted_report(cases))
    assert rows in " ".join(capsys.readouterr().out.split())


def test_a_report_without_transcripts_counts_no_messages(capsys):
    terminal.print_summary(counted_report(0))
    assert "waived" not in capsys.readouterr().out + files.as_html(counted_report(0)).decode()
    assert json.loads(files.as_json(counted_report(0)))["compared"] is None


def test_the_terminal_gets_colour_from_us_and_none_from_an_agent(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    terminal.print_summary(hostile_report())
    printed = capsys.readouterr().out
    assert "\x1b[32m  + other" in printed
    assert r"\x1b[31m[bold]\x00" in printed
    assert "\x1b[31m[bold]" not in printed


def test_in_a_browser_the_page_needs_nothing_else_and_agent_text_stays_text(tmp_path):
    require(chromium := shutil.which("chromium"), "needs chromium")
    (page := tmp_path / "page.html").write_bytes(files.as_html(hostile_report()))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([chromium, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True).stdout
    assert "<title>Suite: fail</title>" in dom
    markup = re.sub(r'"[^"]*"', '""', dom)
    assert re.findall(r"<(?:script|img|link|iframe)\b", markup) == []
    assert [href for href in re.findall(r'href="([^"]*)"', dom) if not href.startswith("#")] == []
    assert dom.count("&lt;script&gt;document.title") >= 10
    assert dom.count('<details class="marked" open') == 1
    assert re.findall(r'"gap">(\d+) more', dom) == ["17", "57"]


MIXED = Report(
    title="Mixed",
    results=[
        CaseResult(id=id, status="fail", level=level, detail=id, known=id == "known")
        for id, level in {"lost": "data-loss", "known": "must", "broken": "must", "unwise": "should"}.items()
    ],
)


def test_the_summary_ends_with_the_failures_and_the_worst_is_next_to_the_verdict(capsys):
    terminal.print_summary(MIXED)
    after_table = capsys.readouterr().out.rpartition("─")[2]
    headings = re.findall(r"(?m)^[A-Z]+:? \w+", after_table)
    assert headings == ["KNOWN known", "WARNED unwise", "FAILED lost", "FAILED broken", "FAIL: 0"]


def test_the_page_starts_with_an_index_of_the_failures_by_severity():
    page = files.as_html(MIXED).decode()
    index = page[page.index("<table") : page.index("</table>")]
    links = re.findall(r'href="#(failure-\d)"><code>(\w+)', index)
    assert [id for _, id in links] == ["broken", "lost", "unwise", "known"]
    for target, id in links:
        assert re.search(rf'id="{target}">\s*<h3>.*</span> {id} ', page)


def test_a_long_stack_does_not_push_its_error_out_of_the_summary():
    stack = "".join(f"    at step{number} (agent.js:1:1)\n" for number in range(40))
    assert stderr_rows(f"Error: no such module\n{stack}\nNode.js\n") == [
        "stderr: Error: no such module",
        "stderr:     at step0 (agent.js:1:1)",
        "stderr: Node.js",
    ]
