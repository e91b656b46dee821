"""How fast the labelling page is, in Chromium, on a folder whose images are embedded already.

    python benchmarks/page.py EuroSAT_RGB --set model.image_size=168
    python benchmarks/page.py --generated 100000           # small random images under a tiny model

FOLDER has one folder for each class. The page sees links to its images without those folders.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import TINY_MODEL, class_folders, link, settings
from PIL import Image
from playwright.sync_api import sync_playwright

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Gives the image in view its class, by the class's key. Resolves to the milliseconds until the next image is shown, and
# until the page has suggestions that follow from this label.
LABEL = """async () => {
  const server = await import("./server.js");
  const name = () => document.getElementById("label-name").textContent;
  const until = async (done) => {
    while (!done()) await new Promise((wake) => setTimeout(wake, 2));
    return performance.now() - began;
  };
  const [shown, began] = [name(), performance.now()];
  const key = "1234567890"[server.state.classes.findIndex((one) => shown.startsWith(`${one.name}-`))];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  return [await until(() => name() !== shown), await until(() => !server.state.learning)];
}"""
# Resolves to the milliseconds of each frame, while scrolling by `step` pixels a frame.
SCROLL = """async (step) => {
  const times = [];
  for (let frame = 0; frame < 200; frame++) {
    document.getElementById("grid").scrollTop += step;
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""


@contextlib.contextmanager
def opened(browser, folder: Path, assignments: list[str]):
    command = [sys.executable, "-m", "maskmatch_cli", "label", folder, "--no-browser", *assignments]
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        page = browser.new_page(
            viewport={"width": 1440, "height": 900}, bypass_csp=True
        )  # for Playwright's own scripts
        page.goto(process.stdout.readline().strip())
        shown = time.perf_counter() - began
        page.wait_for_selector("#queue .tile", timeout=0)
        print(
            f"The page opens after {shown:.1f} s, and is ready after {time.perf_counter() - began:.1f} s.", flush=True
        )
        yield page
        page.close()
    finally:
        process.terminate()
        process.wait()


def spread(times) -> str:
    return f"median {np.median(times):.0f} ms, 95th percentile {np.percentile(times, 95):.0f}, most {max(times):.0f}"


def timed(page, title: str, key: str, selector: str) -> None:
    began = time.perf_counter()
    page.keyboard.press(key)
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    print(f"{title}: {1000 * (time.perf_counter() - began):.0f} ms")


def label_some(page, count: int) -> None:
    times = np.array([page.evaluate(LABEL) for _ in range(count)])
    print(f"A label is saved and shown: {spread(times[:, 0])}. Suggestions follow: {spread(times[:, 1])}.", flush=True)


def measure(page, classes: list[str]) -> None:
    page.keyboard.press("t")
    for name in classes:
        page.keyboard.press("c")
        page.keyboard.type(f"{name}\n")
    page.keyboard.press("l")
    page.wait_for_selector("#label-name")
    label_some(page, 40)
    timed(page, "Browse opens", "b", "#cells .tile[title]")
    for step in (40, 4000):
        print(f"A frame, scrolling {step} px a frame: {spread(page.evaluate(SCROLL, step))}")
    page.select_option("#class-filter", classes[0])
    page.focus("#grid")
    page.keyboard.press("a")
    page.wait_for_function("document.getElementById('browse-count').textContent.includes('selected')")
    timed(page, f"Confirming {page.inner_text('#browse-count')}", "Enter", "#cells .labeled")
    page.keyboard.press("l")
    page.wait_for_timeout(2000)
    label_some(page, 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--generated", type=int, default=0, metavar="COUNT")
    parser.add_argument("--set", action="append", default=[], dest="assignments", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    assignments = [word for assignment in arguments.assignments for word in ("--set", assignment)]
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        if arguments.generated:
            classes, random = list("abcdefghij"), np.random.default_rng(0)
            colours, assignments = random.integers(0, 128, (10, 3)), settings(TINY_MODEL) + assignments
            for index in range(arguments.generated):
                pixels = (colours[index % 10] + random.integers(0, 128, (8, 8, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(f"{scratch}/{classes[index % 10]}-{index}.png")
        else:
            classes = list(folders := class_folders(arguments.folder))
            for name, paths in folders.items():
                for path in paths:
                    link(path, Path(scratch, f"{name}-{path.name}"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        with opened(browser, Path(scratch), assignments):
            pass  # the first start decodes, and builds the index
        with opened(browser, Path(scratch), assignments) as page:
            measure(page, classes)
