"""The catalogue, and what is made from it or from the pinned schema."""

from graphlib import TopologicalSorter

from conformance.acp.catalogue import all_checkable, catalogue, checkable, id_in
from conformance.acp.derive_schema import derive
from conformance.acp.manual import page
from conformance.acp.scenarios import GROUPS, groups_for
from tests.support import needs


def test_each_requirement_has_a_level_a_sentence_and_a_link():
    for requirement in catalogue():
        assert requirement.level in ("must", "should", "data-loss")
        assert requirement.title.endswith(".")
        specification = f"https://agentclientprotocol.com/protocol/v{requirement.version}/"
        assert requirement.link.startswith((specification, "https://www.jsonrpc.org/"))


def test_a_requirement_is_written_once_and_has_an_id_in_each_version_in_which_it_holds():
    names = ["mcp.http", "mcp.sse", "state.idle", "load.replay", "v2.state.idle"]
    assert [id_in(1, name) for name in names] == ["mcp.http", "mcp.sse", "", "load.replay", ""]
    assert [id_in(2, name) for name in names] == [
        "v2.mcp.http",
        "",
        "v2.state.idle",
        "v2.replay.messages",
        "v2.state.idle",
    ]
    shared = checkable(2)["v2.mcp.http"]
    assert (shared.title, shared.group) == (checkable(1)["mcp.http"].title, "MCP (v2 preview)")
    assert "v2.tool.result" in shared.after


def test_no_requirements_can_hide_each_other():
    order = TopologicalSorter({id: requirement.after for id, requirement in all_checkable().items()}).static_order()
    assert set(order) == set(all_checkable())


def test_scenarios_name_only_requirements_that_exist():
    names = {name for group in GROUPS for scenario in group.scenarios for name in scenario.checks}
    assert all(id_in(1, name) in checkable(1) or id_in(2, name) in checkable(2) for name in names)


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
    assert (needs.ROOT / "fixtures" / "acp" / "schema-v2.json").read_text() == derive(package, 2)
