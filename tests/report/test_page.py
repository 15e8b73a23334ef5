"""The report in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import FAST, SMALL, read_json, ssmk, write_images

LINES_OF_A_WORD = """Math.max(...[...document.querySelectorAll("figcaption span")]
    .flatMap(span => [...span.childNodes])
    .filter(node => node.nodeType == Node.TEXT_NODE)
    .map(node => {
        const range = document.createRange()
        range.selectNode(node)
        return range.getClientRects().length
    }))"""
HOSTILE = '<b>&"x'

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, report):
    page, requests = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page


def test_every_part_is_there_and_names_stay_text(browser, tmp_path):
    # The first and the last class are drawn alike, so there are mistakes to show.
    images = write_images(tmp_path / "images", 8, classes=[HOSTILE, "=1+1", "strokes", "twin"], prefix="<i>")
    (images / "strokes" / "<img src=x onerror=alert(1)>.png").write_bytes(b"")
    ssmk("evaluate", images, "--out", tmp_path / "out", *SMALL)
    page, metrics = opened(browser, tmp_path / "out" / "report.html"), read_json(tmp_path / "out" / "metrics.json")
    assert page.locator("b, i, script").count() == 0
    assert f"{100 * metrics['results']['svm']['accuracy']:.1f}%" in page.inner_text("#scores")
    assert (
        page.locator("#confusion tbody th").all_inner_texts()
        == metrics["classes"]
        == [HOSTILE, "=1+1", "strokes", "twin"]
    )
    cells = [int(text or 0) for text in page.locator("#confusion td").all_inner_texts()]
    assert cells == [count for row in metrics["results"]["svm"]["confusion"] for count in row]
    assert page.locator(".mistake").first.locator("img").count() == 4
    assert all(page.locator(f"#{part} img").count() for part in ("gram", "words", "points"))
    for part, text in {
        "classes": HOSTILE,
        "review": "Accuracy of the rest",
        "skipped": "<img src=x",
        "times": "Gram blocks",
        "settings": "vocabulary.size",
    }.items():
        assert text in page.inner_text(f"#{part}")


def test_thumbnails_enlarge_and_names_wrap_between_words(browser, tmp_path):
    images = write_images(tmp_path / "images", 6, classes=["surface_inclusion", "b", "c", "rolled_in_scale"])
    mislabelled = write_images(tmp_path / "mislabelled", 12, classes=["surface_inclusion", "b", "rolled_in_scale"])
    (mislabelled / "rolled_in_scale" / "00.png").rename(mislabelled / "surface_inclusion" / "wrong.png")
    ssmk("audit", mislabelled, "--out", tmp_path / "audit", *FAST)
    ssmk("train", images, "--out", tmp_path / "model", *SMALL)
    others = write_images(tmp_path / "others", 6, seed=1, classes=["surface_inclusion", "b", "c", "rolled_in_scale"])
    ssmk("score", tmp_path / "model", others, "--out", tmp_path / "score")
    for report in ("audit", "score"):
        page = opened(browser, tmp_path / report / "report.html")
        picture = page.locator(".mistake img").first
        for wider_than, narrower_than in ((0, 200), (1000, 2000), (0, 200)):
            assert wider_than < picture.bounding_box()["width"] < narrower_than
            picture.click()
        assert page.evaluate(LINES_OF_A_WORD) == 1


def test_a_hundred_and_two_classes(browser, tmp_path):
    images = write_images(tmp_path / "images", 2, classes=[f"class number {number}" for number in range(102)], side=64)
    ssmk("evaluate", images, "--out", tmp_path / "out", *SMALL)
    assert (tmp_path / "out" / "report.html").stat().st_size < 10e6
    page = opened(browser, tmp_path / "out" / "report.html")
    assert page.locator("#confusion tbody tr").count() == 102
    assert page.locator("#confusion table").bounding_box()["width"] < 1280
