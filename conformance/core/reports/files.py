"""A report as JSON, JUnit XML or one self-contained HTML page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from xml.etree import ElementTree

from conformance.core.reports.text import clip, explain
from conformance.core.results import MessageCounts, Report, SequenceMessage
from harness._util import codec
from harness.terminal import printable

JSON_VERSION = 1
_NOT_XML = dict.fromkeys((0xFFFE, 0xFFFF), "\ufffd")
_CONTEXT = 12  # messages kept on each side of a marked one
_BODY_CHARACTERS = 4000


def as_json(report: Report) -> bytes:
    """Every field of the report, with its verdict and the format's version."""
    compared = asdict(report.compared) if report.compared else None
    head = {"version": JSON_VERSION, "verdict": report.verdict, "compared": compared}
    return json.dumps(head | asdict(report), indent=2, default=repr).encode() + b"\n"


def as_junit(report: Report) -> bytes:
    """One `testsuite`, in which a failure that does not decide the verdict counts as skipped."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=_xml(report.title), time=f"{report.seconds:.3f}")
    _add_properties(suite, {**report.facts, **_counts_as_properties(report.compared)})
    for result in report.results:
        case = ElementTree.SubElement(
            suite, "testcase", name=_xml(result.id), classname=_xml(result.group), time=f"{result.seconds:.3f}"
        )
        if result.compared:
            _add_properties(case, _counts_as_properties(result.compared))
        if result.status != "pass":
            tag = {"fail": "failure", "incomplete": "error", "pass": "skipped"}[result.verdict]
            message = f"{result.outcome}: {clip(result.detail, 300)}"
            ElementTree.SubElement(case, tag, message=_xml(message)).text = _xml(explain(result).plain)
    for total, path in {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(total, str(len(suite.findall(f"testcase/{path}"))))
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def as_html(report: Report) -> bytes:
    """A page that loads nothing else and runs no script."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html")
    return page.render(report=report, parties=_parties, excerpt=_excerpt, pretty=_pretty, clip=clip).encode()


def _add_properties(element: ElementTree.Element, values: Mapping[str, str]) -> None:
    properties = ElementTree.SubElement(element, "properties")
    for name, value in values.items():
        ElementTree.SubElement(properties, "property", name=_xml(name), value=_xml(value))


def _counts_as_properties(counts: MessageCounts | None) -> dict[str, str]:
    return {f"compared.{name}": str(count) for name, count in asdict(counts).items()} if counts else {}


def _xml(text: str) -> str:
    return printable(text).translate(_NOT_XML)


def _parties(messages: Sequence[SequenceMessage]) -> list[str]:
    return list(dict.fromkeys(party for message in messages for party in (message.sender, message.receiver)))


def _excerpt(messages: Sequence[SequenceMessage]) -> list[SequenceMessage | int]:
    """The messages around the first faults, or else the last ones. A number stands for so many left out."""
    marked = [index for index, message in enumerate(messages) if message.marked]
    faults = marked[:_CONTEXT] if marked else [len(messages) - 1]
    rows: list[SequenceMessage | int] = []
    for index, message in enumerate(messages):
        if any(abs(index - fault) <= _CONTEXT for fault in faults):
            rows.append(message)
        elif rows and isinstance(rows[-1], int):
            rows[-1] += 1
        else:
            rows.append(1)
    return rows


def _pretty(body: object) -> str:
    text = body if isinstance(body, str) else json.dumps(body, indent=2, ensure_ascii=False, default=repr)
    return clip(codec.mend(text), _BODY_CHARACTERS)
