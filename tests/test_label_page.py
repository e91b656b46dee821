"""`maskmatch label` in a process of its own, driven through Chromium."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from helpers import COLOURS, labels_of, loose_folder, rows_of, save, sets, write
from playwright.sync_api import expect, sync_playwright

from maskmatch_cli.cache import checksum
from maskmatch_cli.labeling.job import plan_job
from maskmatch_cli.labeling.server import serving
from maskmatch_cli.labeling.session import Session

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LABELS = Path("p/labels.csv")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def start(browser):
    """Starts the command and opens its page. The page must raise no error and ask no other host for anything."""
    context, processes, problems = browser.new_context(viewport={"width": 1280, "height": 800}), [], []
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or problems.append(request.url))

    def run(overrides=None, ready=True):
        command = [sys.executable, "-m", "maskmatch_cli", "label", "p", "--no-browser", *sets(overrides)]
        processes.append(process := psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        (page := context.new_page()).goto(process.stdout.readline().strip())
        page.process = process
        if ready:
            expect(page.locator("nav [aria-current]")).to_be_visible()
        return page

    yield run
    context.close()
    for process in processes:
        if process.poll() is None:
            process.terminate()
            assert process.wait(60) == 0
    assert not problems


def labelled_folder(count=4, **changed):
    rows = {f"{name}-{index}.png": name for name in COLOURS for index in range(count)}
    rows |= {f"{name.replace('_', '-')}.png": label for name, label in changed.items()}
    write(loose_folder("p") / "labels.csv", "path,label", *(f"{path},{label}" for path, label in rows.items()))


def labels():
    return {path: row["label"] for path, row in rows_of(LABELS).items()}


def answer(page, *keys, typed=None):
    """Presses keys on the Label screen, waits for the next image, and returns the name of the one that was shown."""
    expect(page.locator("#label-name")).to_be_visible()
    name = page.inner_text("#label-name")
    if typed:
        find_class(page, name[:3] if typed is True else typed)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#label-name")).not_to_have_text(name)
    return name


def find_class(page, name):
    page.keyboard.press("c")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def settle(page):
    """Until the suggestions follow from all labels, and a key is no longer taken for a late one."""
    while page.request.get(page.url.partition("#")[0] + "state").json()["learning"]:
        page.wait_for_timeout(50)
    page.wait_for_timeout(800)


def test_from_no_labels_to_a_model_by_keyboard(start):
    images = {path: checksum(path) for path in loose_folder("p").iterdir()}
    page = start(ready=False)
    expect(page.locator("#loading-bar")).to_be_visible()
    expect(page.locator("#suggestions")).to_contain_text("Suggestions begin once two classes")
    named = [answer(page, typed=True) for _ in range(9)]
    assert labels() == {name: name[:3] for name in named} and {name[:3] for name in named} == set(COLOURS)

    settle(page)
    confirmed = answer(page, "Enter")
    assert rows_of(LABELS)[confirmed] == {"path": confirmed, "label": confirmed[:3], "chosen": "picked"}
    corrected = answer(page, "2")
    assert labels()[corrected] == page.inner_text("#classes li:nth-child(2) .cut")
    answer(page, "u")
    assert page.inner_text("#label-name") == corrected and corrected not in labels()
    page.keyboard.press("z")
    expect(page.locator("#zoom-picture")).to_have_js_property("naturalWidth", 20)
    page.keyboard.press("Escape")
    skipped, ignored, unknown = (answer(page, key) for key in "sxn")
    assert skipped not in labels() and [rows_of(LABELS)[name]["split"] for name in (ignored, unknown)] == [
        "ignore",
        "unknown",
    ]
    for _ in range(5):
        answer(page, typed=True)
    expect(page.locator("#error-note")).to_contain_text(re.compile(r"Likely \d+ to \d+%"))

    page.keyboard.press("t")
    page.keyboard.press("Enter")
    expect(page.locator("#next-commands")).to_contain_text(re.compile(r"predict runs/p-\w+ .*export", re.DOTALL))
    with page.context.expect_page() as opened:
        page.click("#report")
    expect(opened.value.locator("h1")).to_have_text("maskmatch report")
    assert {path: checksum(path) for path in images} == images


def test_a_new_label_changes_suggestions_and_moves_nothing(start):
    write(loose_folder("p") / "labels.csv", "path,label", "cat-0.png,cat", "dog-0.png,dog")
    page = start()
    tiles = page.locator("#queue .tile")
    expect(tiles).to_have_count(9)

    def places():
        return [(tile.get_attribute("title"), tile.bounding_box()) for tile in tiles.all()]

    before = places()
    (other := page.context.new_page()).goto(page.url)
    expect(other.locator("#queue .tile")).to_have_count(9)
    other.keyboard.press("b")
    other.fill("#search", "fox")
    expect(other.locator("#cells .tile")).to_have_count(12)
    fox = next(f"fox-{index}.png" for index in range(12) if f"fox-{index}.png" not in dict(before))
    other.click(f"#cells .tile[title='{fox}']")
    find_class(other, "fox")
    page.bring_to_front()
    expect(page.locator("#queue .tile[title^=fox] .cut").first).to_have_text("fox")
    assert places() == before

    own = answer(page, "1")
    other.bring_to_front()
    other.keyboard.press("u")
    expect(other.locator("#toast")).to_have_text("Undone.")
    assert labels() == {"cat-0.png": "cat", "dog-0.png": "dog", own: "cat"}


def test_browse_confirms_and_moves_many(start):
    labelled_folder(2)
    page = start()
    page.keyboard.press("b")
    cells = page.locator("#cells .tile")
    expect(page.locator("#browse-count")).to_have_text("30 images")
    expect(page.locator("#cell-10")).to_have_attribute("title", re.compile("dog"))
    page.select_option("#class-filter", "dog")
    expect(cells).to_have_count(10)
    expect(cells.last).to_have_attribute("title", re.compile("dog"))
    surest_first = [cell.get_attribute("title") for cell in cells.all()]
    page.select_option("#order", "unsure")
    expect(cells.first).to_have_attribute("title", surest_first[-1])
    cells.nth(0).click()
    cells.nth(3).click(modifiers=["Shift"])
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#cells .labeled")).to_have_count(4)
    assert {path: row["label"] for path, row in rows_of(LABELS).items() if row["chosen"] == "bulk"} == dict.fromkeys(
        surest_first[-4:], "dog"
    )

    page.select_option("#class-filter", "")
    page.keyboard.press("/")
    page.keyboard.type("FOX-1")
    expect(cells).to_have_count(2)
    for key in ("Enter", "a", "1"):
        page.keyboard.press(key)
    expect(page.locator("#toast")).to_have_text("2 images labelled cat.")
    assert labels()["fox-10.png"] == labels()["fox-11.png"] == "cat"

    for key in ("ArrowRight", "o"):
        page.keyboard.press(key)
    expect(page.locator("#browse-count")).to_have_text("24 images")
    expect(page.locator("#cell-7")).to_have_attribute("title", re.compile("fox"))
    page.fill("#search", "no such name")
    expect(page.get_by_text("No image fits")).to_be_visible()


def test_review_and_measure(start):
    labelled_folder(8, cat_0="dog", fox_0="cat")
    page = start()
    expect(page.locator("#review-count")).to_have_text("2")
    page.keyboard.press("r")
    rows = page.locator(".suspect")
    expect(rows.first.locator(".tiles .tile")).to_have_count(6)
    first, second = (row.locator(".name").inner_text() for row in rows.all())
    assert set(rows.first.locator(".tiles .cut").all_inner_texts()) == {first[:3]}
    for key in ("Enter", "k"):
        page.keyboard.press(key)
    expect(page.locator(".settled")).to_have_count(2)
    assert labels()[first] == first[:3] and labels()[second] != second[:3]
    page.keyboard.press("r")
    expect(page.get_by_text("No label looks wrong")).to_be_visible()

    page.keyboard.press("m")
    names = sorted(path.name for path in Path("p").glob("*.png"))
    for done in range(20):
        expect(page.locator("#measure-count")).to_contain_text(f"{done} image")
        assert not re.search("cat|dog|fox", page.inner_html("#measure"))
        find_class(page, names[int(page.get_attribute("#measure-picture", "data-image"))][:3])
    expect(page.locator("#quality")).to_contain_text("20 random images")
    tested = {path for path, row in rows_of(LABELS).items() if (row["split"], row["chosen"]) == ("test", "random")}
    assert len(tested) == 20 and tested == {name for name, (_, split) in labels_of("p").items() if split == "test"}


def test_classes_are_added_renamed_merged_and_deleted_among_a_hundred(start):
    for index in range(110):
        save(Path(f"p/{index}.png"))
    write(LABELS, "path,label", *(f"{index}.png,kind {index:03}" for index in range(100)))
    page = start()
    classes = page.locator("#classes .cut")
    expect(classes).to_have_count(100)
    page.keyboard.press("c")
    page.keyboard.type("087")
    name = answer(page, "ArrowDown", "Enter")
    assert labels()[name] == "kind 087"

    page.get_by_label("Edit kind 087").click()
    page.keyboard.type("gull")
    page.keyboard.press("Enter")
    expect(classes.nth(87)).to_have_text("gull")
    page.get_by_label("Edit kind 001").click()
    page.select_option("#merge-into", "gull")
    page.get_by_role("button", name="Merge into it").click()
    expect(classes).to_have_count(99)
    assert {path for path, label in labels().items() if label == "gull"} == {"1.png", "87.png", name}
    page.get_by_label("Edit gull").click()
    page.get_by_role("button", name="Delete").click()
    expect(classes).to_have_count(98)
    assert "gull" not in labels().values()
    page.reload()
    expect(classes).to_have_count(98)
    page.keyboard.press("u")
    expect(classes.nth(86)).to_have_text("gull")
    find_class(page, "NA")
    expect(page.locator("#toast.problem")).to_contain_text("would mean no label")

    page.keyboard.press("t")
    find_class(page, "empty")
    expect(classes.last).to_have_text("empty")
    for width, scheme in ((768, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 1000})
        page.emulate_media(color_scheme=scheme)
        red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].partition(",")[0])
        assert (red < 128) == (scheme == "dark")
        for key in "lbrmt":
            page.keyboard.press(key)
            assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [
                width,
                1000,
            ]


def test_names_stay_text(start):
    markup = "<img src=x onerror=alert(1)>"
    for name in (f"{markup}.png", "=1+1.png", ' a "b", c.png'):
        save(Path("p", name))
    page = start()
    given = {}
    for label in (markup, "=cmd()", "__proto__"):
        given[page.text_content("#label-name")] = (label, "train")
        find_class(page, label)
        expect(page.locator("#classes .cut").last).to_have_text(label)
    assert labels_of("p") == given
    expect(page.get_by_text("No image is left to label")).to_be_visible()
    assert not any(cell[:1] == "=" for row in rows_of(LABELS).values() for cell in row.values())
    page.keyboard.press("b")
    page.select_option("#show", "all")
    expect(page.locator("#cells .labeled")).to_have_count(3)
    assert page.locator("img[src=x]").count() == 0


def test_a_spreadsheet_a_damaged_file_and_a_kill_lose_nothing(start):
    write(loose_folder("p") / "labels.csv", "path;label;note", "cat-0.png;cat;blurred", "dog-0.png;dog;")
    opened, page = LABELS.read_text(), start()
    first = answer(page, "1")
    LABELS.write_text(opened.replace("blurred", "sharp") + "fox-0.png;fox;\n")
    expect(page.locator("#toast")).to_contain_text("your changes to 1 image were put back")
    expect(page.locator("#classes .cut")).to_have_text(["cat", "dog", "fox"])

    whole = LABELS.read_bytes()
    LABELS.write_bytes(damaged := whole + b"fox-1.png;f\xf6x;\n")
    expect(page.locator("#banner")).to_contain_text("is not UTF-8")
    page.keyboard.press("1")
    expect(page.locator("#toast.problem")).to_contain_text("is not UTF-8")
    assert LABELS.read_bytes() == damaged
    LABELS.write_bytes(whole)
    expect(page.locator("#banner")).to_be_hidden()

    settle(page)
    second = answer(page, "2")
    page.process.kill()
    expect(page.locator("#banner")).to_contain_text("has ended or cannot be reached")
    rows = rows_of(LABELS, ";")
    assert (rows[first]["label"], rows[second]["label"], rows["cat-0.png"]["note"]) == ("cat", "dog", "sharp")
    expect(start().locator("#totals")).to_have_text(f"{len(rows)} of 36")


def test_training_shows_progress_stops_and_ends_with_the_command(start):
    labelled_folder()
    page = start({"train.steps": 10**6})
    page.keyboard.press("t")
    page.check("[value=normal]")
    page.click("#start")
    expect(page.locator("#train-state")).to_contain_text(re.compile(r"step \d+/1,000,000"))
    page.click("#stop")
    expect(page.locator("#train-state")).to_contain_text("Stopped.")
    page.click("#start")
    expect(page.locator("#train-log")).to_contain_text("Resuming")
    (training,) = page.process.children()
    page.process.send_signal(signal.SIGINT)
    assert page.process.wait(60) == 0 and not training.is_running()


def test_failures_are_shown_on_the_page(start):
    labelled_folder()
    page = start({"method.lambda_mae": 1.0, "model.patch_size": 16})
    page.keyboard.press("t")
    page.check("[value=normal]")
    page.click("#start")
    expect(page.locator("#train-state")).to_contain_text("Training failed")
    expect(page.get_by_text("Error: method.lambda_mae")).to_be_visible()

    write(LABELS, "path,label", "gone.png,cat")
    page = start(ready=False)
    expect(page.locator("#failure")).to_contain_text("gone.png")
    assert page.process.wait(60) == 2


def test_only_this_machine_with_the_token_gets_only_the_listed_images():
    labelled_folder()
    write("p/test.csv", "path,label", "fox-9.png,fox")
    session, edit = Session(plan_job("p", None, sets()[1::2])), {"kind": "ignore", "images": [0]}
    with serving(session, 0) as (page, once), requests.Session() as http:
        http.trust_env = False
        assert http.get(f"{page}state").json()["phase"] == "loading"
        assert http.post(f"{page}edit", json=edit).status_code == 409
        session.load()
        port, before = urlsplit(page).port, LABELS.read_bytes()
        listening = [one.laddr for one in psutil.Process().net_connections() if one.status == "LISTEN"]
        assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
        for path in ("", "state", "x/state", "picture/small/0", "é/", f"{urlsplit(page).path[1:-2]}/state"):
            assert http.get(f"http://127.0.0.1:{port}/{path}").status_code == 403
        for headers in (
            {"Host": "pages.test"},
            {"Host": "localhost.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert http.post(f"{page}edit", json=edit, headers=headers).status_code == 403
        assert http.post(f"{page}edit", json=edit | {"images": [-1]}).status_code == 409
        assert http.post(f"{page}train", json={"effort": "--help"}).status_code == 422
        assert LABELS.read_bytes() == before

        tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert http.post(f"{page}edit", json=edit, headers=tunnel).ok
        assert http.get(f"{page}picture/small/0").headers["content-type"] == "image/jpeg"
        for path in (
            "picture/small/35",
            "picture/small/36",
            "picture/small/-1",
            "labels.csv",
            "%2e%2e/server.py",
            "report",
        ):
            assert http.get(page + path).status_code == 404
        assert http.get(once).url == page and http.get(once).status_code == 403


def test_a_missed_class_is_offered_and_can_be_named(start):
    rows = (f"{name}-{index}.png,{name}" for name in ("cat", "dog") for index in range(6))
    write(loose_folder("p", 20) / "labels.csv", "path,label", *rows)
    page = start()
    page.get_by_text("Missed a class? See 20 images").click()
    expect(page.locator("#browse-count")).to_have_text("20 images")
    page.keyboard.press("a")
    find_class(page, "fox")
    expect(page.locator("#totals")).to_have_text("32 of 60")
    assert all(label == path[:3] for path, label in labels().items())
