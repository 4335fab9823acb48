"""The operator's page in headless Chromium, before one real service on the simulated table."""

import io
import re
import shutil
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from fleets import Site
from PIL import Image

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.memory.store import Addition, CloudView, Memory
from firstsight.runtime.paths import models_dir
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.rendering.views import render_views
from firstsight.tools.bench.running import QVGA, film, running
from firstsight.tools.console.server import serving
from firstsight.tools.simulation.camera import place
from firstsight.tools.simulation.objects import generate_object

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")

PATIENCE_MS = 120_000
BOX, CAN, CONE = (generate_object(seed) for seed in (0, 1, 4))
SETTINGS = "auto_learn = false\ncamera.fps = 5\nlearning.rendered_views = 2\n"
MARKUP = '<img src=x onerror="alert(1)">/#%& ü'
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    film(folder / "pair", [([place(BOX, -0.1, yaw_rad=0.5), place(CAN, 0.1)], 1)], QVGA)
    film(folder / "bare", [([], 1)], QVGA)
    (folder / "shown").symlink_to("pair")
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory, films):
    home = tmp_path_factory.mktemp("home")
    settings = f'{SETTINGS}updates.poll = false\nupdates.source = "{films}/publisher-repository"'
    with running(home, "--source", films / "shown", "--loop", settings=settings) as service:
        yield service


@pytest.fixture(scope="module")
def url(service):
    with serving(service.home) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def lessons():
    encoder = Encoder(load_pack(None))
    return {
        name: Addition(
            name,
            [encoded_view(encoder, crop, "render") for crop in render_views(mesh, count)],
            encoder.pack.manifest.encoder_id,
            [mesh_to_bytes(mesh)],
        )
        for name, mesh, count in (("can", CAN, 8), ("cone", CONE, 1))
    }


@pytest.fixture
def memory(service, lessons):
    """Each test finds only the can in it."""
    memory = Memory(service.home / "memory.db")
    for entry in memory.entries():
        service.ask("forget", name=entry.name)  # it waits until the labels have followed
    memory.add_all([lessons["can"]])
    service.until(lambda: service.client.status()["memory"]["version"] == memory.version())
    service.until(lambda: [each.label for each in service.client.recognize()] == [None, "can"])
    return memory


@pytest.fixture
def visit(browser, url, memory):
    """No visit may raise an error, break the page's policy, or ask anything of another address."""
    faults, origin = [], url.partition("#")[0]

    def visit(section=None, address=url, **device):
        page = stack.enter_context(browser.new_context(**device)).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith((origin, "data:")) or faults.append(r.url))
        page.goto(address)
        if section:
            page.get_by_role("navigation").get_by_role("link", name=section).click()
        return page

    with ExitStack() as stack:
        yield visit
    assert not faults


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(page, label):
    page.locator("#in-view").get_by_role("button", name=label).click()
    expect(page.locator("#why h2")).to_have_text(label)


def answer(page, name):
    page.get_by_role("dialog").get_by_label("Name").fill(name)
    page.keyboard.press("Enter")


def names(memory):
    return [entry.name for entry in memory.entries()]


def pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)


@contextmanager
def showing(films, name):
    def show(name):
        (films / "next").symlink_to(name)
        (films / "next").replace(films / "shown")

    show(name)
    try:
        yield
    finally:
        show("pair")


def test_the_page_is_locked_without_the_token_and_never_shows_it(visit, url):
    page = visit(address=url.partition("#")[0])
    for given, state in ("wrong", "Locked"), (url, "Running"):
        page.get_by_label("Address or token").fill(given)
        press(page, "Unlock")
        expect(page.locator("#state")).to_have_text(state)
    page = visit()
    page.reload()
    expect(page.locator("#state")).to_have_text("Running")
    assert "token" not in page.url


def test_masks_and_labels_lie_on_their_objects_and_a_click_explains(visit, service):
    page, (_, can) = visit(), service.client.recognize()
    expect(page.locator(".mark bdi")).to_have_text(["Unknown", "can"])
    drawn = pixels(page.locator("#picture"))
    scale = drawn.shape[1] / QVGA.width
    left, top, right, bottom = scale * np.array(can.box_xyxy)
    rows, columns = np.nonzero(np.abs(drawn - [0x3F, 0xE0, 0xAE]).max(axis=2) < 30)
    outline = columns[rows > (top + bottom) / 2]  # below the label, which has the same colour
    assert (outline.min(), rows.max()) == pytest.approx((left, bottom), abs=6 * scale)
    page.locator("#stage").click(position={"x": (left + right) / 2, "y": (top + bottom) / 2})
    expect(page.locator("#why h2")).to_have_text("can")
    expect(page.locator(".nearest img")).to_have_count(5)
    similarities = [*map(float, page.locator(".nearest figcaption").all_inner_texts())]
    (candidate,) = service.ask("explain", track=can.track)["candidates"]
    assert similarities == pytest.approx([p["similarity"] for p in candidate["pictures"]], abs=0.01)


def test_naming_by_keyboard_and_correcting_by_a_click(visit, memory):
    page = visit()
    page.locator("#in-view").get_by_role("button", name="Unknown").press("Enter")
    page.get_by_role("button", name="Name it").press("Enter")
    answer(page, "  ")
    expect(page.get_by_role("dialog")).to_contain_text("name is empty")
    answer(page, "W" * 201)
    expect(page.get_by_role("dialog")).to_contain_text("has 201 characters")
    answer(page, MARKUP)
    expect(page.locator(".mark bdi")).to_have_text([MARKUP, "can"])
    expect(page.locator("#why h2")).to_have_text(MARKUP)
    press(page.locator("#why"), "It is this")
    press(page.get_by_role("dialog"), "Correct")
    expect(page.locator(".mark bdi")).to_have_text(["can", "can"])
    assert [(entry.name, entry.views) for entry in memory.entries()] == [("can", 9)]


def test_a_scan_shows_its_coverage_and_the_missing_side(visit, memory, service):
    page = visit()
    choose(page, "Unknown")
    press(page, "Scan it")
    expect(page.locator("#scan-advice")).to_contain_text("Still missing: the far")
    expect(page.locator("#scan-title")).to_have_text(re.compile(r"Scanning: [2-8]\d% seen"))
    press(page, "Stop and keep")
    expect(page.locator("#inbox-count")).to_have_text("1")
    expect(page.locator("#scan")).to_be_hidden()
    service.until(lambda: not service.client.status()["queues"]["renders"])
    sides = page.evaluate(
        "async (all) => all.map((await import('./scan.js')).sideOf)",
        [[0.94, -0.28, -0.2], [-0.6, -0.5, 0.6], [0, -0.82, -0.57], [0, 0, -1]],
    )
    assert sides == ["the right side", "the far left side", "the top", "the front"]


def test_the_inbox_names_merges_and_dismisses_and_asks_first(visit, memory, lessons):
    page = visit("Inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    strangers = [memory.add_provisional(lessons["cone"], 9) for _ in range(4)]
    cards = page.locator("#inbox-page li.card")
    expect(cards.locator(".name")).to_have_text(sorted(strangers))
    dialog = page.get_by_role("dialog")
    for name in "Dismiss", "Merge", "Name":
        press(cards.first, name)
        page.keyboard.press("Escape")
    press(cards.first, "Dismiss")
    page.keyboard.press("Enter")  # the focus is on Cancel
    expect(dialog).to_have_count(0)
    assert len(names(memory)) == 5

    press(cards.first, "Dismiss")
    press(dialog, "Dismiss")
    expect(cards).to_have_count(3)
    press(cards.first, "Name")
    answer(page, "cone")
    expect(cards).to_have_count(2)
    press(cards.first, "Name")
    answer(page, "cone")
    press(dialog, "Merge")
    expect(cards).to_have_count(1)
    press(cards.first, "Merge")
    press(dialog, "can")
    press(dialog, "Continue")
    press(dialog, "Merge")
    expect(cards).to_have_count(0)
    assert [(entry.name, entry.views) for entry in memory.entries()] == [("can", 9), ("cone", 1)]


def test_the_gallery_pages_and_searches_and_names_stay_text(visit, memory, lessons):
    added = [MARKUP, *(f"part {number:02}" for number in range(23))]
    memory.add_all([replace(lessons["cone"], name=name, meshes=[]) for name in added])
    page = visit("Memory")
    shown = page.locator("#memory-page .name")
    expect(shown).to_have_text(sorted([*added, "can"])[:24])
    press(page, "Next")
    expect(shown).to_have_text(["part 22"])
    memory.forget("part 22")  # the last page is gone
    expect(shown).to_have_count(24)
    page.get_by_label("Search by name").fill("ONERROR Ü")
    expect(shown).to_have_text([MARKUP])
    shown.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("#pictures img")).to_have_count(1)
    press(page, "Forget")
    press(page.get_by_role("dialog"), "Forget")
    expect(page.get_by_text("No name holds these words")).to_be_visible()
    assert MARKUP not in names(memory) and not page.locator("img[src=x]").count()


def test_on_a_phone_all_fits_and_meshes_and_clouds_turn(visit, memory):
    name = "W" * 200
    points_m = np.random.default_rng(0).normal(0, [0.05, 0.02, 0.01], (900, 3)).astype(np.float32)
    cloud = CloudView(Cloud("", points_m).to_bytes(), "describer", bytes(4))
    memory.add_all([Addition(name, [cloud], "", is_provisional=True)])
    page = visit(**PHONE)
    choose(page, "can")
    touch, turntable = page.context.new_cdp_session(page), page.locator("#turntable")
    places = {"live": "Wrong label", "inbox": "1 cloud", "memory": "1 cloud", "health": "streaming"}
    places |= {"object/can": "960 triangles", f"object/{name}": "900 points"}
    for fragment, words in places.items():
        page.evaluate("(fragment) => { location.hash = fragment }", fragment)
        expect(page.locator(f"#{fragment.split('/')[0]}-page").get_by_text(words)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        if "/" not in fragment:
            continue
        first, box = pixels(turntable), turntable.bounding_box()
        for kind, x in ("touchStart", 100), ("touchMove", 200), ("touchEnd", None):
            points = [{"x": x, "y": box["y"] + box["height"] / 2}] if x else []
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        dragged = pixels(turntable)
        turntable.press("ArrowDown")
        for before, after in (first, dragged), (dragged, pixels(turntable)):
            assert np.mean(np.abs(before - after).max(axis=2) > 20) > 0.01


def test_a_long_right_to_left_name_keeps_its_start_and_stays_on_its_object(visit, memory):
    name = "כוס " + "😀" * 196
    page = visit(**PHONE)
    page.evaluate("location.hash = 'object/can'")
    press(page, "Rename")
    answer(page, name)
    expect(page.locator("#object-page h1 :dir(rtl)")).to_have_text(name)
    assert names(memory) == [name]
    page.get_by_role("link", name="Live").click()
    label = page.locator(".mark bdi:dir(rtl)")
    expect(label).to_have_css("text-overflow", "ellipsis")
    assert label.bounding_box()["width"] < 90


def test_nothing_there_a_pause_and_failures_all_differ_and_all_pass(visit, service, films):
    page = visit()
    veil, state, in_view = (page.locator(name) for name in ("#veil", "#state", "#in-view"))

    def is_live():
        expect(in_view.locator("bdi")).to_have_count(2)
        expect(veil).to_be_hidden()
        expect(state).to_have_text("Running")

    choose(page, "can")
    with showing(films, "bare"):
        expect(in_view).to_have_text("Nothing in view")
        expect(veil).to_be_hidden()
        expect(page.get_by_role("button", name="Wrong label")).to_be_disabled()
    is_live()
    with showing(films, "absent"):
        expect(veil).to_contain_text("No picture")
        expect(state).to_have_text("Needs attention")
        expect(in_view).to_be_empty()
    is_live()
    press(page, "Pause")
    expect(veil).to_contain_text("Paused")
    press(page, "Resume")
    is_live()
    service.process.send_signal(signal.SIGSTOP)
    try:
        expect(veil).to_contain_text(re.compile("Not live|does not answer"))
        expect(state).to_have_text("Service stopped")
        expect(page.locator(".mark")).to_have_count(0)
    finally:
        service.process.send_signal(signal.SIGCONT)
    is_live()
    page.context.set_offline(True)
    expect(state).to_have_text("No connection")
    page.context.set_offline(False)
    is_live()

    frozen = {"ok": True, "result": service.ask("snapshot")}

    def freeze(route):
        is_snapshot = route.request.post_data_json["command"] == "snapshot"
        return route.fulfill(json=frozen) if is_snapshot else route.continue_()

    page.route("**/control", freeze)
    expect(veil).to_contain_text("Not live")
    page.unroute_all(behavior="wait")


def test_an_update_is_fetched_shown_and_rolled_back(visit, service, memory, films, lessons):
    page = visit("Health")
    expect(page.get_by_role("button", name="Update now")).to_be_disabled()
    publisher, cone = Site(films / "publisher", models_dir()), lessons["cone"]
    withheld = replace(lessons["can"].views[0], origin="camera")
    publisher.memory.add_all([replace(cone, views=[withheld, *cone.views])])
    publisher.init()
    publisher.publish(with_packs=False)
    Site(service.home, models_dir()).trust(publisher)
    press(page, "Update now")
    expect(page.get_by_text("Installed version 1")).to_be_visible()
    page.get_by_role("link", name="Memory").click()
    page.get_by_role("link", name="cone 2 views · from an update").click()
    expect(page.locator("#pictures figcaption")).to_have_text(["render"])
    expect(page.locator("#shape-facts")).to_contain_text("triangles")
    expect(page.locator("#object-actions button")).to_have_count(0)
    page.get_by_role("link", name="Health").click()
    press(page, "Roll back")
    assert names(memory) == ["can", "cone"]
    press(page.get_by_role("dialog"), "Roll back")
    expect(page.get_by_text("The update is removed")).to_be_visible()
    assert names(memory) == ["can"]
