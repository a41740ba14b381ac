import importlib
import re
from pathlib import Path

import pytest

import aioloader as al
from aioloader.cli.photos import write_photos
from tests.test_public_interface import describe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    for library in ("pandas", "torch", "torchvision"):
        if library in EXAMPLES[name]:
            pytest.importorskip(library, reason=f"{library} is not installed")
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
    listed = [line for line in listed if not line.startswith("al.torch.")]
    assert [line for line in listed if line not in pinned] == []
    assert {re.search(r"al\.(\w+)", line)[1] for line in listed} == set(al.__all__)


def test_the_reference_has_the_signatures_of_the_names_that_need_torch(torch):
    module = importlib.import_module("aioloader.torch")
    reference = (ROOT / "docs" / "api.md").read_text().replace("\n    ", " ").splitlines()
    listed = {line for line in reference if line.startswith("al.torch.")}
    described = set(describe("al.torch", module, [torch.utils.data.DataLoader]))
    assert described - listed == {"al.torch.DataLoader.__aiter__()"}
    assert listed <= described


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        headings = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors], f"{path}#{anchor}"
