"""Each page's code runs in order, in an empty folder. A block that starts `# name.ext` is that file."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tailguard as tg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page)], ids=lambda page: page.stem)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")
    if "runs/tank" in page.read_text("utf-8"):
        shutil.copytree(request.getfixturevalue("tank").path, "runs/tank")
    names = {}
    for language, code in blocks(page):
        if saved := re.match(r"# (\w+\.\w+)\n", code):
            Path(saved[1]).write_text(code, "utf-8")
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, code + done.stdout + done.stderr
        else:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_plants_give_their_costs():
    assert "heat, wear" in tg.check(f"{ROOT}/examples/battery.py:Battery").facts["cost"]
    room = f"{ROOT}/examples/room_heating.py"
    assert tg.certify_controller(f"{room}:thermostat", f"{room}:Room", limit=5, episodes=100).estimate > 0
