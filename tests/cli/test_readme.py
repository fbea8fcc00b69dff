import asyncio
import re
import shlex
import subprocess
import sys

from tests.pages import ROOT, snippets
from tests.world import eventually


async def test_the_readme_runs_as_written(reach, spawn, world, tmp_path):
    tool, agent = snippets("README.md", "python")
    _install, serve, *sessions = snippets("README.md", "sh")
    (tmp_path / "tools.py").write_text(tool)
    server = spawn(*shlex.split(serve)[1:])
    await eventually(lambda: "Serving" in server.output, 60)

    for line in "".join(sessions).splitlines():
        _, command, *words = shlex.split(line, comments=True)
        if command == "audit":
            await world.audit(caller="chef")
        printed = (await reach(command, *words)).out
        if command == "call":
            assert printed.strip() == line.partition("# ")[2]
        elif command != "agent":
            assert "kitchen/scale_recipe" in printed

    ran = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", agent], capture_output=True, text=True
    )
    assert ran.stdout.strip() == re.search(r"# (200 .*)", agent)[1], ran.stderr


def test_the_readme_lists_every_page_and_no_link_is_broken():
    pages = sorted(ROOT.glob("docs/*.md"))
    links = {
        page: [(page.parent / link).resolve() for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
        for page in [ROOT / "README.md", *pages]
    }
    assert [page.name for page in pages if page not in links[ROOT / "README.md"]] == []
    assert [(page.name, link.name) for page in links for link in links[page] if not link.exists()] == []
