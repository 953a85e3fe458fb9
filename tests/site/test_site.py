"""The built site, in a real browser. `make test-docs` builds it first."""

import shutil
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from tests.support import ROOT

SITE = ROOT / "build/site"
PAGES = sorted(path for path in SITE.rglob("*.html") if "_static" not in path.parts)
# The other pages of the reference have the same form as these.
SHOWN = [path for path in PAGES if path.parent.name != "api" or path.stem.endswith(("fit_irl", "RouteFit"))]
FAULTS = """() => {
    const width = document.documentElement.clientWidth;
    const scrolls = (one) => one && (getComputedStyle(one).overflowX == "auto" || scrolls(one.parentElement));
    const all = (selector) => [...document.querySelectorAll(`article ${selector}`)];
    return [
        ...(document.documentElement.scrollWidth > width ? ["The page scrolls sideways"] : []),
        ...all("img").filter((one) => !one.naturalWidth).map((one) => one.src),
        ...all("math").filter((one) => !one.getBoundingClientRect().height).map((one) => one.textContent),
        ...all("table").filter((one) => one.getBoundingClientRect().right > width && !scrolls(one))
            .map((one) => one.innerText.slice(0, 40)),
    ];
}"""


@pytest.fixture(scope="module")
def page():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.mark.parametrize("width", [1280, 375])
def test_pictures_and_formulas_are_drawn_and_nothing_runs_off_the_page(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    faults = {}
    for path in SHOWN:
        page.goto(path.as_uri())
        faults[path.name] = page.evaluate(FAULTS)
    assert len(faults) > 30
    assert {name: found for name, found in faults.items() if found} == {}


def test_a_fraction_is_typeset(page):
    page.goto((SITE / "maths.html").as_uri())
    above, below = (page.locator("mfrac").first.locator("> *").nth(part).bounding_box() for part in (0, 1))
    assert above["y"] + above["height"] <= below["y"]


def test_search_finds_a_function(page):
    page.goto((SITE / "search.html").as_uri() + "?q=fit_routes")
    first = page.locator("#search-results li a").first
    assert "fit_routes" in first.inner_text()


def test_each_example_has_a_picture():
    examples = sorted(ROOT.glob("examples/gallery/plot_*.py"))
    assert len(examples) >= 7
    assert [path for path in examples if not (SITE / f"_images/sphx_glr_{path.stem}_001.png").exists()] == []


def test_every_internal_link_leads_somewhere_and_nothing_is_fetched():
    soups = {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in PAGES}
    anchors = {path: {"", *(tag["id"] for tag in soup.select("[id]"))} for path, soup in soups.items()}
    broken = []
    for path, soup in soups.items():
        for tag in soup.select("a[href], link[href], [src]"):
            address = urlsplit(tag.get("href") or tag["src"])
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            anchor = unquote(address.fragment)
            is_there = target.exists() and anchor in anchors.get(target, {""})
            if not (tag.name == "a" if address.scheme else is_there):
                broken.append((path.name, address.geturl()))
    assert broken == []
