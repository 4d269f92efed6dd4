"""Chromium for tests. With SCREENSHOTS set to a folder, they save pictures there."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


@pytest.fixture(name="page")
def browser_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        yield browser.new_page(viewport={"width": 1280, "height": 880})
        browser.close()


def screenshot(page, name, height):
    if folder := os.environ.get("SCREENSHOTS"):
        from PIL import Image

        path = Path(folder, name)
        page.mouse.move(0, 0)
        clip = {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": height}
        page.screenshot(path=path, clip=clip, full_page=True)
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
