import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from simulators import Dial

import tailguard as tg

HOSTILE = "<script>alert($x$)<!--"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (chromium or os.environ.get("CI")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path, width):
    page, trouble = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url),
    )
    page.goto(path.as_uri())
    assert trouble == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(
        "document.images.length > 0 && [...document.images].every(image => image.naturalWidth)"
    )
    return page


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_that_train_writes_opens_offline_with_the_verdict_first(browser, tank, width):
    page = opened(browser, tank.path / "report.html", width)
    assert page.locator("h1").first.inner_text() == "Limit met"
    text = page.inner_text("body")
    assert f"{tank.certificate.upper:.4g}" in text
    for part in (
        "assumes",
        "Episode cost",
        "worst episodes beside",
        "Value across",
        "Predicted against measured",
        "Training",
    ):
        assert part in text


def test_several_runs_are_compared_and_names_stay_text(browser, tank, grid, two_limits, tmp_path):
    def env():
        return Dial()

    env.__name__ = HOSTILE
    odd = tg.train(
        env, "ppo", limit=0.5, steps=2048, lanes=8, rollout=16, episodes=100, out=tmp_path / HOSTILE
    )
    together = tg.report(tank.path, grid.path, two_limits.path, odd.path, out=tmp_path / "all.html")
    for path in (odd.path / "report.html", together):
        page = opened(browser, path, 360)
        assert HOSTILE in page.inner_text("body")
        assert page.locator("script").count() == 0
    assert "Return against risk" in page.inner_text("body")
    assert f"{tmp_path.name}/{HOSTILE}" in page.locator("summary").last.inner_text()


def test_metrics_reach_the_file_the_callback_and_tensorboard(train):
    rows = []
    run = train(
        Dial,
        "ppo",
        limit=0.5,
        steps=2048,
        lanes=8,
        rollout=16,
        episodes=100,
        callback=rows.append,
        tensorboard=True,
    )
    assert rows == run.metrics
    assert rows[-1]["step"] == 2048
    (events,) = (run.path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"cvar/cost") == len(rows)
