"""The guide's examples run, and the docs' links lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

from rasterseg.cli.main import run

ROOT = Path(__file__).resolve().parents[1]


def test_the_guides_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["demo", "."]) == 0
    guide = (ROOT / "docs/guide.md").read_text("utf-8")
    examples = re.findall(r"```(sh|python)\n(.*?)```", guide, re.DOTALL)
    assert len(examples) > 5
    for language, code in examples:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            program, *words = shlex.split(line)
            status = run(words) if program == "rasterseg" else subprocess.call(line, shell=True)
            assert status == 0, line


def test_links_lead_to_files():
    broken = [
        (page.name, target)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert not broken
