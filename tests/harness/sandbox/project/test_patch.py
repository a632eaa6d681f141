"""Real git applies each patch, and the folder must then be the agent's."""

import os
import random
from pathlib import Path

import pytest

from tests.harness.sandbox.project.conftest import Side

NAMES = [
    os.fsdecode(b"caf\xe9"),
    "é ü",
    "-rf",
    "a\nb",
    "a\\b",
    " ",
    "end ",
    "a\tb",
    "*",
    "x" * 255,
    "a'\"$(b)",
    "dev/null",
]
NOISE = random.Random(0).randbytes(70_000)
CONTENTS = [b"", b"a\nb\n", b"a\nb", b"a\r\nb\r\n", b"a\r\nc\n\r", b"\xef\xbb\xbfa \n\n", b"\xe9\n", b"\0", NOISE, None]


def tree(side):
    found = {}
    for top, directories, files in os.walk(side.root):
        directories[:] = set(directories) - {".git"}
        for path in (Path(top, name) for name in directories + files):
            if path.is_symlink():
                found[path.relative_to(side.root)] = os.readlink(path)
            elif path.is_file():
                found[path.relative_to(side.root)] = (path.read_bytes(), path.stat().st_mode & 0o100)
    return found


async def patch(rig):
    report = await rig.project().patch(rig.top / "out.patch")
    return report, {change.path: change.note for change in report.changes}


@pytest.mark.parametrize("start", ["true", "git init -q", "git init -q --object-format=sha256", "git init -q .."])
async def test_git_makes_the_agents_tree_of_the_users(rig, start):
    pairs = {f"c/{n}": pair for n, pair in enumerate((old, new) for old in CONTENTS for new in CONTENTS)}
    rig.user.write({name: old for name, (old, _) in pairs.items() if old is not None} | dict.fromkeys(NAMES, "old\n"))
    rig.user.sh(f"""{start}; mkdir -p to-file/d to-link gone; for name in moved gone; do ln -s c $name-link; done
        ln -s c link-to-file; ln -s c link-to-folder
        echo x | tee run both plain to-folder file-to-link to-file/d/x to-link/x > gone/x; chmod +x plain""")
    await rig.send()
    rig.agent.sh("""rm -r c gone gone-link to-* link-to-* file-to-link; ln -sfn run moved-link
        chmod +x run both; chmod -x plain; mkdir to-folder link-to-folder; ln -s /no/such new-link
        echo y | tee -a both to-file to-folder/x link-to-file link-to-folder/0 > new-run; chmod +x new-run
        ln -s run file-to-link; ln -s c to-link""")
    rig.agent.write({name: new for name, (_, new) in pairs.items() if new is not None})
    rig.agent.write(dict.fromkeys(NAMES, "new\n") | {f"new/{name}": "" for name in NAMES})
    before = tree(rig.user)

    report, notes = await patch(rig)
    assert (report.complete, set(notes.values()), tree(rig.user) == before) == (True, {"in the patch"}, True)
    rig.user.sh(f"git apply {rig.top}/out.patch")
    assert tree(rig.user) == tree(rig.agent)
    assert (await rig.diff()).changes == []


async def test_a_patch_undoes_no_edit_of_the_users_and_says_what_it_lacks(rig):
    rig.user.write(dict.fromkeys(("both", "deleted", "private", "plain", "d/x"), "old\n") | {".gitignore": "*.log"})
    await rig.send()
    rig.agent.sh("rm -r deleted d; echo new | tee both plain d a.log > fresh; chmod 600 private; mkdir empty")
    rig.user.write(dict.fromkeys(("both", "deleted", "fresh", "d/y"), "mine\n"))
    report, notes = await patch(rig)
    assert notes == dict.fromkeys(("both", "deleted", "fresh"), "you changed it too, so it is not in the patch") | {
        "d": "your folder of that name has other files",
        "d/x": "in the patch",
        "plain": "in the patch",
        "empty/": "a patch cannot hold a folder by itself",
        "private": "a patch cannot hold this mode",
    }
    assert (report.complete, report.left) == (False, ["a.log"])
    assert rig.user.sh("git apply ../out.patch; cat both deleted fresh d/* plain") == "mine\n" * 4 + "new\n"


async def test_an_earlier_patch_is_backed_up(rig):
    await rig.send()
    Side(rig.top).write({"out.patch": "earlier"})
    report, _ = await patch(rig)
    assert ((report.backup / "out.patch").read_text(), (rig.top / "out.patch").read_text()) == ("earlier", "")
