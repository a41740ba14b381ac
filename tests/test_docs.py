import re
from pathlib import Path

import pytest

import aioloader as al
from aioloader.cli.photos import write_photos

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    if "torch" in EXAMPLES[name]:
        pytest.importorskip("torch", reason="torch is not installed")
    write_photos(tmp_path / "photos", 2)
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "example"})


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES if page.name != "api.md")
    assert [name for name in al.__all__ if name not in manual] == []


def test_the_reference_has_every_public_name_with_its_pinned_signature():
    pinned = (ROOT / "tests" / "public_interface.txt").read_text().splitlines()
    blocks = re.findall(r"```text\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    listed = "".join(blocks).replace("\n    ", " ").splitlines()
    assert [line for line in listed if line not in pinned] == []
    assert {re.search(r"al\.(\w+)", line)[1] for line in listed} == set(al.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        headings = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors], f"{path}#{anchor}"
