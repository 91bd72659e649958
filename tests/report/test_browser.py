"""The page, in headless Chromium."""

import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import stats

import rollick
from support.cluster import unavailable
from support.command import TESTS
from support.report_runs import GIF, write_rollouts, write_run, write_seeds
from support.sweep_tools import search

pytestmark = [pytest.mark.service, pytest.mark.xdist_group("report_browser")]
expect.set_options(timeout=60_000)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "</script><!--<img src=x onerror=window.ran=1>$title'\"&amp;\u2028é"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a report. The test fails if the page has an error, or asks for anything but itself."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 900}, offline=True, has_touch=True), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request",
        lambda request: (
            request.is_navigation_request() or request.url.startswith(("data:", "blob:")) or faults.append(request.url)
        ),
    )

    def open_report(*runs):
        page.goto(rollick.report(*runs).path.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


def tip_at_the_end(page, chart):
    picture = page.locator(chart).first
    picture.hover(position={"x": picture.bounding_box()["width"] - 14, "y": 60})
    return page.locator(".tip")


def test_curves_scores_settings_and_time(visit):
    write_seeds("runs/fast", [100, 140, 180], more={"learn/loss": 0.25})
    write_seeds("runs/slow", [20, 120], algo={"name": "ppo", "lr": 0.0001})
    write_run("runs/z", -5, env={"id": "Acrobot-v1"}, status="failed", record={"error": "The env broke."})
    page = visit("runs")
    expect(page.locator("#curves .band")).to_have_count(4)
    expect(tip_at_the_end(page, "#curves svg")).to_contain_text("at 5,000140 algo.lr=0.001 100 to 180 · 3 runs")
    page.get_by_label("Show").select_option("95% interval of the mean")
    low, high = stats.t.interval(0.95, 2, 140, stats.sem([100, 140, 180]))
    expect(tip_at_the_end(page, "#curves svg")).to_contain_text(f"{low:.4g} to {high:.4g}")
    page.get_by_label("Log scale").check()
    page.get_by_role("button", name="algo.lr=0.0001").click()
    page.get_by_label("Show").select_option("every run")
    expect(page.locator("#curves .line")).to_have_count(6)
    page.get_by_label("Metric", exact=True).select_option("learn/loss")
    expect(tip_at_the_end(page, "#curves figure:last-child svg")).to_contain_text("at 100.25 fast-0")

    expect(page.locator("#scores tbody td b")).to_have_text(["140", "70"])
    expect(page.locator("#improvement td b")).to_have_text(["83%", "17%"])
    expect(page.locator("#settings table").first.locator("td")).to_have_text(["0.001", "0.0001"])
    expect(page.locator("#time .stack").first.locator("span")).to_have_text(["25%", "50%", "25%"])
    page.get_by_role("button", name="Score").click()
    expect(page.locator("#runs tbody tr").first).to_contain_text("slow-0")
    page.get_by_role("button", name="Acrobot-v1").click()
    expect(page.locator("#runs tbody tr")).to_contain_text("failed The env broke.")
    expect(page.locator("#scores")).to_contain_text("One run gives no interval")
    expect(page.locator("#curves svg")).to_have_count(2)
    expect(page.locator("#curves .band, #improvement")).to_have_count(0)


def test_a_sweep_and_files_are_shown_with_their_own_runs_and_each_task_by_itself(visit):
    search(lambda config: config["x"], {"x": {"grid": [0.99997, 0.5]}}, out="runs/sweep")
    acrobot = write_run("runs/acrobot", -500, env={"id": "Acrobot-v1"})
    write_run("runs/brief", -50, env={"id": "Acrobot-v1", "max_episode_steps": 50})
    Path("loose.gif").write_bytes(GIF)
    page = visit("runs", write_rollouts(acrobot / "a.parquet"), "loose.gif")
    cards = page.locator("#sweep-0, #rollouts, #videos").locator("h2")
    expect(cards).to_have_text(["Rollouts"])
    expect(page.locator("#scores h3")).to_have_text([f"With env.max_episode_steps={limit}" for limit in ("null", 50)])
    page.get_by_role("button", name="sweep ·").click()
    expect(cards).to_have_text(["Sweep sweep"])
    expect(page.locator("#scores tbody td b")).to_have_text(["0.99997", "0.5"])
    page.get_by_role("button", name="Without a run").click()
    expect(cards).to_have_text(["Videos"])
    texts = page.evaluate("[percent(0.997), percent(0.99), intervalText([1000.2, 1000.4])]")
    assert texts == ["99.7%", "99%", "1,000.2 to 1,000.4"]


def test_names_with_html_stay_text(visit):
    folder = MARKUP.replace("/", "")
    for place, lr in ((folder, MARKUP[:40]), ("plain", 1)):
        sections = {"name": MARKUP, "env": {"id": MARKUP}, "algo": {"name": "ppo", "lr": lr, MARKUP: lr}}
        run = write_run(f"runs/{place}", more={MARKUP: 1, "__proto__": 2}, record={"error": MARKUP}, **sections)
        write_rollouts(run / "a.parquet", agent=[MARKUP] * 5, observation=[{MARKUP: 1.0}] * 5)
        (run / f"{folder}.mp4").write_text("faulty")
    page = visit("runs")
    expect(tip_at_the_end(page, "#curves svg")).to_contain_text("<img src=x")
    assert page.locator("h1").text_content() == MARKUP and MARKUP in page.title()
    for card in ("runs", "settings", "metrics", "rollouts"):
        assert MARKUP in page.locator(f"#{card}").text_content(), card
    assert folder in page.locator("#runs").text_content() and folder in page.locator("#notes").text_content()
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_real_self_play_run_with_its_episodes_and_videos(visit):
    run = shutil.copytree(TESTS / "runs/format_1/selfplay", "run")
    rollick.evaluate(run, episodes=2, save="run/games.parquet", trust_code=True)
    Path("run/a.gif").write_bytes(GIF)
    page = visit(run, Path(__file__).with_name("clip.mp4"))
    expect(page.locator("#ratings")).to_contain_text("Champion 1 has 52 Elo (-17 to 121)")
    expect(page.locator("#ratings circle")).to_have_count(2)
    logged = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    decisions = [line["gate/decision"] for line in logged if "gate/decision" in line]
    assert decisions and page.locator("#ratings tbody td:nth-child(2)").all_text_contents() == decisions
    page.get_by_label("Episode", exact=True).select_option(index=1)
    expect(page.locator("#rollouts")).to_contain_text("Step by step in episode 0, player_2")
    expect(page.locator("#rollouts svg[aria-label=action] rect")).not_to_have_count(0)
    expect(page.locator("video")).to_have_js_property("videoWidth", 32)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)


def test_many_groups_fit_a_phone_in_light_and_dark(visit):
    for number in range(24):
        write_run(f"runs/{number}", number, algo={"name": "ppo", "lr": number}, lines=number)
    page = visit("runs")
    expect(page.locator("#curves [aria-pressed=true]")).to_have_count(20)
    page.get_by_role("button", name="All", exact=True).click()
    lines = page.locator("#curves figure:first-child .line")
    expect(lines).to_have_count(23)  # one run has logged nothing
    assert len(set(lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).stroke)"))) == 23
    page.locator("#curves .chart").first.press("Home")
    expect(page.locator(".tip > div")).to_have_count(23)
    page.get_by_role("button", name="algo.lr=23 ").click()
    expect(lines).to_have_count(22)
    page.locator("#scores").get_by_role("button", name="Show all 24").click()
    expect(page.locator("#scores tbody tr:visible")).to_have_count(24)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#curves svg").first).to_have_attribute("width", re.compile(r"^3[0-3]\d$"))
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)
    card = page.locator("#curves")
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(card).to_have_css("background-color", "rgb(24, 28, 35)")
    page.get_by_role("button", name="Light / dark").click()
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_policy_forbids_any_request(browser):
    page = browser.new_page(offline=True)
    page.goto(rollick.report(write_run("run")).path.as_uri())
    # This address needs no network, so only the policy can refuse it.
    assert page.evaluate("fetch('data:,a').then(() => 'fetched', () => 'refused')") == "refused"
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    sources = {word for rule in policy.split(";") for word in rule.split()[1:] if not word.startswith("'sha256-")}
    assert policy.startswith("default-src 'none'") and sources == {"'none'", "data:"}


def test_a_sweep_shows_its_winner_its_points_and_the_score_by_each_number(visit):
    space = {MARKUP.replace(".", ""): {"grid": [MARKUP]}, "x": {"grid": [1e-3, 1e-2, 1e-1, 1]}, "tune.fresh_seeds": 2}
    card = visit(search(lambda config: -abs(config["x"] - 0.1), space)).locator("#sweep-0")
    expect(card).to_contain_text("Point 2 is best")
    expect(card.locator("tbody th")).to_have_text(["2", "1", "0", "3"])
    expect(card.locator("tbody td").first).to_contain_text("<img src=x")
    expect(card.locator("circle")).to_have_count(4)
    places = [float(dot.get_attribute("cx")) for dot in card.locator("circle").all()]
    assert places[1] - places[0] == pytest.approx(places[3] - places[2])  # on a log scale


def with_values(run, name, values):
    """Replaces a run's metrics by these values, by step."""
    lines = (json.dumps({"steps": steps, "seconds": steps / 100, name: value}) for steps, value in values.items())
    (run / "metrics.jsonl").write_text("\n".join(lines) + "\n")
    return run


def tip_after(page, *keys):
    for key in keys:
        page.locator("#curves .chart").first.press(key)
    return page.locator(".tip")


@pytest.mark.parametrize("show", ["range of the runs", "every run"])
def test_thinning_keeps_a_peak(visit, show):
    for seed, stride in enumerate((7, 10)):
        values = {stride * line: 23.9 if (seed, line) == (0, 1234) else 0.5 for line in range(1, 3001)}
        with_values(write_run(f"runs/{seed}", seed=seed), "learn/kl", values)
    page = visit("runs")
    page.get_by_label("Show").select_option(show)
    expect(page.locator("#curves svg").first).to_contain_text("20")
    page.get_by_label("First step").fill("8610")
    page.get_by_label("Last step").fill("8680")
    page.get_by_label("Last step").press("Enter")
    expect(page.locator("#curves svg").first).to_contain_text("8.66k")
    assert any("0.5 to 23.9" in tip_after(page, "ArrowRight").text_content() for _ in range(4))


def test_one_run_keeps_its_peak_in_the_view_of_intervals(visit):
    page = visit(
        with_values(write_run("run"), "learn/kl", {line: 23.9 if line == 1234 else 0.5 for line in range(3000)})
    )
    page.get_by_label("Show").select_option("95% interval of the mean")
    expect(page.locator("#curves svg").first).to_contain_text("20")


def test_a_tip_gives_each_value_its_own_step_by_keyboard_and_by_touch(visit):
    with_values(write_run("runs/a"), "reward_mean", {100: 1, 500: 5, 900: 9})
    with_values(write_run("runs/b", algo={"name": "dqn"}), "reward_mean", {100: 10, 400: 40, 900: 90})
    page = visit("runs")
    expect(page.locator("#curves .line")).to_have_count(4)
    expect(tip_after(page, "ArrowRight", "ArrowRight")).to_have_text("at 40040 dqn 5 ppo at 500")
    expect(tip_after(page, "End")).to_have_text("at 90090 dqn 9 ppo ")
    expect(tip_after(page, "Escape")).to_have_count(0)
    page.locator("#curves .chart").first.tap(position={"x": 95, "y": 60})
    expect(page.locator(".tip")).to_contain_text("at 10010 dqn")


def test_a_log_scale_drops_no_point(visit):
    page = visit(with_values(write_run("run"), "reward_mean", {1: -300, 2: 0, 3: 0.5, 4: 20, 5: 4000}))
    page.get_by_label("Log scale").check()
    expect(page.locator("#curves svg").first).to_contain_text("linear near 0")
    heights = [float(dot.get_attribute("cy")) for dot in page.locator("#curves figure:first-child circle").all()]
    assert len(heights) == 5 and heights == sorted(set(heights), reverse=True) and heights[2] - heights[3] > 30


def test_a_log_scale_of_negative_values_has_labels(visit):
    page = visit(with_values(write_run("run"), "reward_mean", {1: -200, 2: -120}))
    page.get_by_label("Log scale").check()
    expect(page.locator("#curves svg").first).to_contain_text("-160")


def test_a_run_counts_only_where_it_has_values(visit):
    with_values(write_run("runs/a"), "reward_mean", {10_000: 100, 20_000: 100, 30_000: None, 100_000_020: 100})
    with_values(write_run("runs/b", seed=1), "reward_mean", {1000: 10, 10_000: 10})
    page = visit("runs")
    expect(page.locator("#curves .line")).to_have_count(4)
    tips = [tip_after(page, "ArrowRight").text_content() for _ in range(5)]
    assert [tip.split()[-2] for tip in tips] == ["1", "2", "1", "0", "1"] and tips[-1].startswith("at 100,000,020")


def test_zooming_keeps_the_focus_and_a_reload_keeps_the_view(visit):
    write_seeds("runs/fast", [100, 140], more={"learn/loss": 0.25}, lines=50, env={"id": "Other-v0"})
    write_seeds("runs/slow", [20, 120], algo={"name": "dqn"}, lines=50, env={"id": "Other-v0"})
    write_run("runs/a")
    page = visit("runs")
    page.get_by_role("button", name="Other-v0").click()
    chart = page.locator("#curves .chart").first
    chart.drag_to(chart, source_position={"x": 200, "y": 50}, target_position={"x": 300, "y": 50})
    expect(page.get_by_label("First step")).to_have_value(re.compile(r"^1\d{4}$"))
    expect(chart).to_be_focused()
    first = page.get_by_label("First step").input_value()
    page.get_by_role("button", name="score", exact=False).last.press("Enter")
    expect(page.get_by_role("button", name="Score ↑")).to_be_focused()
    page.get_by_label("Metric", exact=True).select_option("learn/loss")
    page.get_by_label("Log scale").check()
    page.get_by_role("button", name="dqn").click()
    page.get_by_role("button", name="Light / dark").click()
    page.reload()
    expect(page.get_by_label("First step")).to_have_value(first)
    expect(page.get_by_label("Metric", exact=True)).to_have_value("learn/loss")
    expect(page.get_by_label("Log scale")).to_be_checked()
    expect(page.get_by_role("button", name="dqn")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#curves")).to_have_css("background-color", "rgb(24, 28, 35)")
    page.get_by_role("button", name="Reset zoom").click()
    expect(page.get_by_label("First step")).to_have_value("")
    page.goto(page.url.partition("#")[0] + '?#{"sections": [["CartPole-v1", {"steps": "x", "hidden": 3, "band": 9}]]}')
    expect(page.locator("#curves .line")).to_have_count(2)


def test_a_chart_is_saved_as_svg_and_png_and_a_table_as_csv(visit):
    def saved(card, kind):
        with page.expect_download() as download:
            page.locator(card).get_by_label(f"Save as {kind}").first.click()
        return download.value.path()

    write_run("runs/=SUM(1,2)", -1234.5678, algo={"name": MARKUP + "\x01"})
    write_run('runs/say "é"', 7, algo={"name": "@dqn"})
    page = visit("runs")
    expect(page.locator("#curves .line")).to_have_count(4)
    picture = ElementTree.parse(saved("#curves", "SVG"))
    assert any("<img src=x" in (text.text or "") for text in picture.iterfind(".//{*}text"))
    assert {"rgb(42, 111, 219)", "rgb(226, 113, 29)"} <= {path.get("stroke") for path in picture.iterfind(".//{*}path")}
    with Image.open(saved("#curves", "PNG")) as image:
        assert image.width > 1000 and (42, 111, 219) in {colour for _, colour in image.convert("RGB").getcolors(10**6)}
    with saved("#runs", "CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["name"], row["score"]) for row in rows] == [('say "é"', "7"), ("'=SUM(1,2)", "-1234.5678")]
    assert rows[0]["group"] == "'@dqn"
    assert '"95% low","95% high"' in saved("#scores", "CSV").read_text(encoding="utf-8-sig")
