"""The server, and the pages in a real browser."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from scripted import answer

import carp
from carp.serve import batcher, create_app

HOSTILE = "<img src=x onerror=document.title='run'>"


@pytest.fixture(scope="module")
def folder(tiny, tickets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "p"
    rows = [(f"{HOSTILE} {text}", f"<i>{label}") for text, label in tickets]
    carp.compile(train=rows, test=rows[::3], program="encoder", encoder=tiny("bert"), out=folder)
    return folder


@pytest.fixture
def start(folder, serve):
    running = []

    def client(script=lambda asked: answer(asked, ""), **options):
        program = carp.load(folder, **serve(script).lm)
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(create_app(program, **options), log_level="error"))
        running.append((server, threading.Thread(target=server.run, args=([listener],))))
        running[-1][1].start()
        return httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=30, trust_env=False)

    yield client
    for server, thread in running:
        server.should_exit = True
        thread.join()


def test_64_clients_get_the_librarys_answers(start, folder, tickets):
    client, texts = start(), [f"{text} {n}" for n in range(4) for text, _ in tickets]
    with ThreadPoolExecutor(64) as pool:
        served = list(pool.map(lambda text: client.post("/predict", json={"texts": [text, ""]}).json(), texts))
    for reply, expected in zip(served, carp.load(folder).predict(texts), strict=True):
        assert reply["predictions"][0]["probabilities"] == pytest.approx(expected.probabilities, abs=0.05)
        assert reply["predictions"][1]["status"] == "error"
    assert "Predictions" in client.get("/openapi.json").json()["components"]["schemas"]


def test_a_full_lm_lane_holds_up_no_encoder_row(start, monkeypatch):
    monkeypatch.setattr(batcher, "LANE_ROWS", 1)
    asked, release = threading.Event(), threading.Event()
    client = start(lambda request: (asked.set(), release.wait(30), answer(request, ""))[-1])
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.post, "/predict", json={"texts": ["my parcel"], "explain": True})
        assert asked.wait(30)
        assert client.post("/predict", json={"texts": ["my card"]}).status_code == 200
        assert client.post("/predict", json={"texts": ["my card"], "explain": True}).status_code == 503
        assert not slow.done()
        release.set()
        assert slow.result().json()["predictions"][0]["reasoning"]


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Origin": "https://other.example"}, {"texts": ["a"]}, 403),
        ({"Host": "other.example"}, {"texts": ["a"]}, 403),
        ({"Content-Type": "text/plain"}, {"texts": ["a"]}, 415),
        ({}, {"texts": ["a"] * 2049}, 422),
        ({}, {"text": "a"}, 422),
        ({}, {"texts": ["a" * (17 << 20)]}, 413),
    ],
)
def test_other_sites_and_bad_requests_are_refused(start, headers, body, status):
    reply = start().post("/predict", content=json.dumps(body), headers={"Content-Type": "application/json"} | headers)
    assert (reply.status_code, len(reply.content) < 500) == (status, True)


def test_another_address_needs_a_token(start, cli, folder):
    assert "CARP_SERVE_TOKEN" in cli("serve", folder, "--host", "0.0.0.0")[2]
    client = start(token="secret")
    replies = [
        client.post("/predict", json={"texts": []}, headers={"Authorization": f"Bearer {t}"}) for t in ("x", "secret")
    ]
    assert [reply.status_code for reply in (*replies, client.get("/health"))] == [401, 200, 200]


def test_shutting_down_finishes_accepted_requests(folder, serve):
    lm = serve(lambda asked: (process.send_signal(signal.SIGTERM), answer(asked, ""))[-1])
    command = [sys.executable, "-m", "carp", "serve", folder, "--port", "0", "--lm", "scripted", "--api-base", lm.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        url = next(line for line in process.stderr if "Serving" in line).split()[-1]
        reply = httpx.post(
            f"{url}/predict", json={"texts": ["my parcel"], "explain": True}, timeout=30, trust_env=False
        )
        assert reply.json()["predictions"][0]["reasoning"]
        assert "Traceback" not in process.communicate(timeout=30)[1]


@pytest.fixture(params=[1200, 375])
def page(request):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": request.param, "height": 800}
        )
        yield page
        assert page.title() != "run"
        assert page.locator("i, img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param


def test_the_page_shows_the_evidence_as_text(page, start):
    page.goto(str(start().base_url))
    page.fill("textarea", f"{HOSTILE} Where is my parcel?")
    page.check("[name=explain]")
    page.click("button")
    expect(page.locator("#label")).to_contain_text("<i>", timeout=30_000)
    expect(page.locator("#reasoning")).to_contain_text("That points to")
    expect(page.locator("#precedents p").first).to_contain_text(HOSTILE)
    assert (page.locator("mark").count(), page.locator("progress").count()) == (1, 5)


def test_the_report_shows_its_plots_and_keeps_text_as_text(page, folder):
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("blockquote").first).to_contain_text(HOSTILE)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
