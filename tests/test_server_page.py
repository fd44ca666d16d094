"""The server's front page, in a real browser."""

import os
import shutil
import urllib.error
import urllib.request

import pytest
from support.processes import wait_until
from support.scenes import view

from benchmarks.serving import running
from grasping import Client
from grasping.serve.board import KEPT_DECISIONS

TOKEN = "a-token-of-some-length"
# These keep the browser from calling anything but the server.
QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
LOCAL = ["--disable-component-update", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromedriver") or os.environ.get("CI")):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in (
        *QUIET.split(),
        *LOCAL,
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--window-size=1400,1300",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_it_follows_a_picker_by_itself_and_keeps_only_its_last_frames(browser):
    def text(selector):
        return browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def picture_widths():
        return browser.execute_script("return [...document.images].map((image) => image.naturalWidth)")

    with running("--token", TOKEN) as server:
        browser.get(f"http://anyone:{TOKEN}@127.0.0.1:{server.port}/")
        assert "No scene" in text("main")
        picker = Client(server.url, TOKEN).picker("parallel_80")
        for success in [False, *[True] * KEPT_DECISIONS]:
            picker.next(view())
            picker.report(success)
        wait_until(lambda: text("#picks") == str(KEPT_DECISIONS), "the page counts the picks")
        assert text("#failures") == "1" and "Stopped" not in text("#state")

        assert picker.next(view([])) is None
        wait_until(lambda: picker.reason in text("#state.stopped"), "the page says why it stopped")
        assert len(picture_widths()) == KEPT_DECISIONS and min(picture_widths()) > 500
        browser.save_screenshot("page.png")

        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for number, headers, status in ((1, {"Authorization": f"Bearer {TOKEN}"}, 404), (8, {}, 401)):
            with pytest.raises(urllib.error.HTTPError) as refused:
                opener.open(urllib.request.Request(f"{server.url}/decisions/{number}.png", headers=headers))
            assert refused.value.code == status
    wait_until(lambda: not browser.execute_script("return document.getElementById('lost').hidden"), "it sees the loss")
