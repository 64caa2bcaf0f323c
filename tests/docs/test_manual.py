"""Runs the README and the walk-through as a reader would, and checks the manual's links.

An `sh` block is a list of commands. In a `console` block, each `$ command` is followed by what it
prints, where `...` stands for any text. A `python` block is run, or else saved under the file name
that its first line gives.
"""

import collections
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DOES_NOT_FIT = 3

# The first has a test of its own, and the second is what runs this file.
NOT_HERE = ("./run demo", "./run test")


def shows(expected, printed):
    pattern = "(?s:.*?)".join(re.escape(part.strip()) for part in expected.split("..."))
    return re.fullmatch(pattern, printed.strip()) is not None


def run(command, folder, expected=None):
    result = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert result.returncode == DOES_NOT_FIT * ("Does not fit" in (expected or "")), result.stdout
    printed = re.sub(r"(?m)^run: .*\n", "", result.stdout)
    assert not expected or shows(expected, printed), f"$ {command}\n{printed}"
    return printed


def follow(text, folder):
    """Returns the number of blocks."""
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)
    for language, code in blocks:
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", code)):
            (folder / named[1]).write_text(code)
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, timeout=600)
        elif language == "sh":
            run("\n".join(x for x in code.splitlines() if not x.startswith(NOT_HERE)), folder)
        else:
            assert language == "console", code
            for turn in re.split(r"(?m)^\$ ", code.replace("\\\n", ""))[1:]:
                command, _, expected = turn.partition("\n")
                run(command, folder, expected.strip())
    return len(blocks)


@pytest.fixture
def checkout(tmp_path):
    for name in ("run", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/out-of-memory.md"])
@pytest.mark.slow
def test_a_page_does_what_it_says(page, checkout):
    assert follow((ROOT / page).read_text(), checkout) >= 3


@pytest.mark.slow
def test_the_demo_learns_real_text_on_four_devices_that_are_each_too_small(checkout):
    printed = run("./run demo", checkout)
    assert "Does not fit" in printed
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    text = b"".join(page.read_bytes() for page in PAGES[1:])
    entropy = -sum(n * math.log(n / len(text)) for n in collections.Counter(text).values())
    assert losses[0] > 5
    assert losses[-1] < entropy / len(text)


@pytest.mark.parametrize(
    "block", ["console\n$ echo 1 2\n1 ... 3\n", "sh\nfalse\ntrue\n", "python\n1 / 0\n", "\nls\n"]
)
def test_a_wrong_page_is_caught(block, tmp_path):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        follow(f"```{block}```", tmp_path)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
