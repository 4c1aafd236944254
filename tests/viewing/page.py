"""Opens each input's page in headless Chromium, light and dark, and uses it as a reader would.

Usage: page.py DIRECTORY INPUT...    The pages and their screenshots are left in DIRECTORY.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Literal, get_args

from playwright.sync_api import Browser, Page, sync_playwright
from traces import ESCAPE_TEST_NAMES, run_stepscope

Scheme = Literal["light", "dark"]

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
IS_PAINTED = "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"


def check_tables_sort(page: Page) -> None:
    for table in page.locator("table.sortable").all():
        for descending in (True, False):
            table.locator("th button").last.click()
            values = table.evaluate("t => [...t.tBodies[0].rows].map(row => +(row.lastChild.dataset.value ?? -1))")
            assert values == sorted(values, reverse=descending), values


def check_timelines_zoom(page: Page) -> None:
    for figure in page.locator("#timelines figure").all():
        canvas = figure.locator("canvas")
        canvas.hover(position={"x": 600, "y": 36})
        assert "Host: " in page.inner_text("#tooltip"), "a step has no tooltip"
        screenshots = []
        for view in ("all", "in", "all"):
            figure.locator(f"[data-view={view}]").click()
            screenshots.append(canvas.evaluate("canvas => canvas.toDataURL()"))
        assert screenshots[0] == screenshots[2] != screenshots[1], "zoom or reset has no effect"


def check_page(browser: Browser, file: Path, scheme: Scheme) -> None:
    page = browser.new_page(viewport={"width": 1200, "height": 900}, color_scheme=scheme)
    unexpected_events: list[object] = []
    page.on("pageerror", lambda error: unexpected_events.append(error))
    page.on("console", lambda message: unexpected_events.append(message))
    page.on("dialog", lambda dialog: unexpected_events.append(dialog))
    page.on("request", lambda request: unexpected_events.append(request) if request.url != file.as_uri() else None)
    page.goto(file.as_uri())
    page.screenshot(path=file.with_suffix(f".{scheme}.png"), full_page=True)
    assert all(canvas.evaluate(IS_PAINTED) for canvas in page.locator("canvas").all()), "a chart is blank"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
    assert (page.locator("script").count(), page.locator("img, [onpointermove]").count()) == (2, 0)
    if scheme == "light":
        check_tables_sort(page)
        check_timelines_zoom(page)
    if file.stem == "escaping":
        assert set(ESCAPE_TEST_NAMES[:7]) <= set(page.locator("#ranges bdi").all_text_contents())
    if file.stem == "ranks":
        page.locator("#heatmap canvas").hover(position={"x": 600, "y": 701})
        assert "Host in data.load" in page.inner_text("#tooltip"), "the heatmap does not open on the straggler's phase"
    assert not unexpected_events, unexpected_events
    page.close()


def main(directory: Path, inputs: list[Path]) -> None:
    with sync_playwright() as playwright:
        executable = shutil.which("chromium")
        use_sandbox = os.geteuid() != 0
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS, chromium_sandbox=use_sandbox)
        for path in inputs:
            file = directory / f"{path.name.split('.')[0]}.html"
            run_stepscope("report", path, "--html", file)
            assert file.stat().st_size < 5_000_000, file
            for scheme in get_args(Scheme):
                check_page(browser, file, scheme)
            print(f"{path.name}: a page of {file.stat().st_size} bytes works")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [Path(path) for path in sys.argv[2:]])
