import re

from mock_sandbox.engines.docker_image import DOCKERFILE

VERSION = r"\d+\.\d+\.\d+"


def test_the_image_locks_its_base_and_what_pip_and_npm_install_and_names_no_address():
    text = DOCKERFILE.read_text()
    assert re.search(rf"^ARG BASE_IMAGE=node:{VERSION}-", text, re.MULTILINE)
    installs = re.findall(r"&& .*\b(?:pip|npm) install (.*?) ?\\?$", text, re.MULTILINE)
    assert len(installs) == 2
    for arguments in installs:
        packages = re.sub(r"--(root-user-action|prefix|cache) \S+|--\S+", "", arguments).split()
        assert packages and all(re.fullmatch(rf"[\w-]+(==|@){VERSION}", package) for package in packages)
    assert "://" not in text
