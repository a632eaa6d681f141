"""What `harness sandbox cp` copies, and what it leaves."""

import pytest

from harness import SettingsError
from harness.sandbox.project.copying import EXISTS, copy_in, copy_out


async def test_a_folder_goes_in_without_what_git_ignores_unless_asked(rig):
    rig.user.write({"a/b": "x", ".gitignore": ".env", ".env": "key", ".git/config": "x"})
    rig.user.sh("mkdir empty; chmod 750 a/b")
    report = await copy_in(rig.box, str(rig.user.root), "w", replace=False, ignored=False)
    assert rig.agent.files() == {"project/a/b": "x", "project/.gitignore": ".env"}
    assert (report.left_out, report.failed, rig.agent.mode("project/a/b")) == ([".env", ".git"], {}, 0o750)
    assert (rig.agent.root / "project/empty").is_dir()

    rig.user.write({"a/b": "y"})
    for replace, failed, content in ((False, {"a/b": EXISTS}, "x"), (True, {}, "y")):
        report = await copy_in(rig.box, f"{rig.user.root}/.", "w/project", replace=replace, ignored=True)
        files = rig.agent.files()
        assert (report.failed, files["project/a/b"], files["project/.env"]) == (failed, content, "key")


async def test_no_link_comes_out_and_none_of_the_users_is_followed(rig):
    (rig.top / "outside").mkdir()
    rig.user.sh("ln -s ../outside through; mkdir taken; echo mine >taken/x")
    rig.agent.write({"through/x": "x", "ok.log": "x", ".gitignore": "*", ".git/hooks/h": "x", "taken": "file"})
    rig.agent.sh("ln -s ../outside link; chmod 4755 ok.log")
    report = await copy_out(rig.box, "w/.", str(rig.user.root), replace=False, backups=rig.backups)
    assert (sorted(report.failed), report.left_out) == (["link", "taken", "through", "through/x"], [".git"])
    assert rig.user.files() == {"ok.log": "x", ".gitignore": "*", "taken/x": "mine\n"}
    report = await copy_out(rig.box, "w/.", str(rig.user.root), replace=True, backups=rig.backups)
    assert sorted(report.failed) == ["link", "taken"] and (report.backup / "through").is_symlink()
    assert (list((rig.top / "outside").iterdir()), rig.user.mode("ok.log")) == ([], 0o755)


async def test_one_file_can_take_another_name_and_a_missing_one_is_named(rig):
    rig.agent.write({"a": "x"})
    await copy_out(rig.box, "w/a", f"{rig.user.root}/new/b", replace=False, backups=rig.backups)
    await copy_in(rig.box, f"{rig.user.root}/new/b", "w/c", replace=False, ignored=False)
    assert (rig.user.files(), rig.agent.files()) == ({"new/b": "x"}, {"a": "x", "c": "x"})
    with pytest.raises(SettingsError, match=r"no file or folder .*w/nope"):
        await copy_out(rig.box, "w/nope", str(rig.user.root), replace=False, backups=rig.backups)
