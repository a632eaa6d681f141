import httpx2

from harness.adapters.deepagents.bridge.model.failures import connection_failure, status_failure


def test_a_model_that_is_down_is_named_with_its_port_and_without_a_password():
    request = httpx2.Request("POST", "http://me:secret@localhost:11434/v1/chat/completions")
    assert str(connection_failure(request, OSError())) == "The model at localhost:11434 cannot be reached: OSError()"


def test_a_page_in_place_of_an_error_is_cut_short():
    assert str(status_failure(502, "x" * 50_000)) == "502 " + "x" * 1000 + "…"
