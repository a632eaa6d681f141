"""Which certificates the host's bundle has. The system's store is changed in tests/system/test_company_network.py."""

import pytest

from harness.sandbox.network.trust import client_context, host_bundle, tells_of_unknown_ca
from mock_sandbox.gateway.authority import Authority


def test_ssl_cert_dir_adds_to_the_system_store_and_ssl_cert_file_replaces_both(tmp_path):
    in_folder, in_file = Authority().pem, Authority().pem
    (tmp_path / "1a2b3c4d.0").write_bytes(in_folder.replace(b"\n", b"\r\n"))
    (tmp_path / "own.pem").write_bytes(in_file)
    env = {"SSL_CERT_DIR": f"/missing:{tmp_path}"}
    assert host_bundle(env) == host_bundle({}) + in_folder
    assert client_context(host_bundle(env)).cert_store_stats()["x509"] > 10
    assert host_bundle(env | {"SSL_CERT_FILE": str(tmp_path / "own.pem")}) == in_file


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("invalid peer certificate: UnknownIssuer", True),
        ("certificate verify failed: unable to get local issuer certificate", True),
        ("npm error code UNABLE_TO_VERIFY_LEAF_SIGNATURE", True),
        ("The certificate is NOT trusted. The certificate issuer is unknown.", True),
        ("certificate verify failed: certificate has expired", False),
        ("certificate verify failed: Hostname mismatch", False),
    ],
)
def test_only_an_unknown_ca_is_taken_for_one(text, expected):
    assert tells_of_unknown_ca(text) is expected
