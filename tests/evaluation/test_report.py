import shutil

import pytest
from playwright.sync_api import sync_playwright

from slatewise.evaluation.report import page as report

MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_report_fits_the_screen_fetches_nothing_and_keeps_markup_as_text(first_night, tmp_path, width):
    metrics = first_night.metrics()
    metrics["examples"]["lists"][0]["query"] = MARKUP
    (tmp_path / "report.html").write_text(report.render(metrics, first_night.status()["releases"]))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, fetched = browser.new_page(viewport={"width": width, "height": 740}, offline=True), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1") == "Went live" and "simulated data" in page.inner_text(".badge")
        assert page.evaluate("document.querySelectorAll('.card')[1].getBoundingClientRect().bottom") < 740
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert MARKUP in page.inner_text("body") and page.title() != "run" and len(fetched) == 1
