"""The catalogue, and what is made from it or from the pinned schema."""

from graphlib import TopologicalSorter

from conformance.acp.catalogue import catalogue, checkable
from conformance.acp.derive_schema import derive
from conformance.acp.manual import page
from conformance.acp.scenarios import GROUPS, groups_for
from tests.support import needs


def test_each_requirement_has_a_level_a_sentence_and_a_link():
    for requirement in catalogue():
        assert requirement.level in ("must", "should", "data-loss")
        assert requirement.title.endswith(".")
        assert requirement.link.startswith(("https://agentclientprotocol.com/protocol/v1/", "https://www.jsonrpc.org/"))


def test_no_requirements_can_hide_each_other():
    order = TopologicalSorter({id: requirement.after for id, requirement in checkable().items()}).static_order()
    assert set(order) == set(checkable())


def test_scenarios_name_only_requirements_that_exist():
    assert {id for group in GROUPS for scenario in group.scenarios for id in scenario.checks} <= set(checkable())


def test_a_selection_runs_only_the_scenarios_that_it_needs():
    names = [scenario.name for group in groups_for(["mcp.http"]) for scenario in group.scenarios]
    assert names == ["handshake/first-turn", "mcp/over-http"]
    assert groups_for(["mcp.http", "schema.valid"]) == list(GROUPS)


def test_the_page_of_requirements_is_current():
    assert (needs.ROOT / "docs" / "requirements.md").read_text() == page()


def test_the_schema_is_what_the_pinned_package_gives():
    package = needs.PEERS / "node_modules" / "acp-schema"
    needs.require(package.is_dir(), "needs upstream's npm packages: run `make peers`")
    assert (needs.ROOT / "fixtures" / "acp" / "schema.json").read_text() == derive(package)
