"""The page, in Chromium, with real keys and clicks. The mesh is drawn in town.py."""

from dataclasses import replace

from playwright.sync_api import expect

from streams.runtime.kafka.child import free_port
from tests.links.field import M, route
from tests.rounds.rig import channel
from tests.series.driver import T0, WINDOW_S
from tests.support.pipeline import PATIENCE_S
from tests.web.site import HOSTILE, fetch
from tests.web.town import PLACES, WINDOWS, antenna, star

PHONE = {"width": 360, "height": 740}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:%d;
    location /tools/meshcast/ {
      auth_basic Meshcast;
      auth_basic_user_file passwords;
      proxy_pass http://127.0.0.1:%d/;
    }
  }
}
"""


def click_on_map(page, latitude, longitude):
    """The map fits the routers' places into its height, with a margin of 18 pixels."""
    expect(page.locator("#map")).to_have_attribute("data-routers", str(len(PLACES)))
    box = page.locator("#map").bounding_box()
    scale = (box["height"] - 36) / 0.02
    x, y = box["width"] / 2 + (longitude - 0.005) * scale, box["height"] / 2 - (latitude - 0.01) * scale
    page.locator("#map").click(position={"x": x, "y": y})


def expect_chart(page, **newest_mbps):
    """The last value of each of these traces."""
    shown = """Object.fromEntries(
        (chart.data ?? []).map((each) => [each.name.split(",")[0], Math.round(each.y.at(-1) / 1e6)]))"""
    for name, mbps in newest_mbps.items():
        # Playwright's own polling evaluates text, which the page's policy forbids.
        for _ in range(10 * PATIENCE_S):
            if (found := page.evaluate(shown)).get(name) == mbps:
                break
            page.wait_for_timeout(100)
        assert found.get(name) == mbps


def test_click_on_a_link_shows_its_history_forecast_capacity_and_basis(visit, workers):
    workers.start()
    page = visit(workers, chart=True, router="farm")
    expect(page.locator("#title")).to_have_text("Farm farm")
    click_on_map(page, 0.01, 0.01)
    expect(page.locator("#title")).to_have_text("Gw ↔ Hill")
    for text in ("50 Mbit/s each way", "as configured", "60% full", "10 Mbit/s to Gw", "Routed"):
        expect(page.locator("#facts")).to_contain_text(text)
    expect_chart(page, history=30, expected=30)
    page.get_by_role("link", name="Hill → Gw").click()
    expect_chart(page, history=10, expected=10)
    page.get_by_role("link", name="Next day").click()
    expect(page.locator("#period")).to_contain_text("1 Jan, 03:00 to 2 Jan, 03:00")
    expect_chart(page, history=10, expected=10)
    assert page.evaluate("chart.data.find((each) => each.name === 'expected').x.slice(0, 2)") == [
        "2026-01-01T03:00:00.000",
        "2026-01-01T04:00:00.000",
    ]


def test_mesh_can_be_seen_without_a_link_or_a_router(visit, workers):
    workers.start()
    page = visit(workers, link=["hill", "gw"])
    page.get_by_role("link", name="What if this link fails?").click()
    expect(page.locator("#scenario")).to_contain_text(
        "No router would be cut off. 1 link would become overloaded."
    )
    expect(page.locator("#fullest a").first).to_contain_text("Hill ↔ Mill0% → 200% full")
    click_on_map(page, *PLACES["mill"])
    page.get_by_role("link", name="What if this router fails?").click()
    expect(page.locator("#scenario")).to_contain_text("the link Gw ↔ Hill failed and Mill failed? ")
    expect(page.locator("#scenario")).to_contain_text("would be cut off: Farm, Ghost, Hill.")
    page.get_by_role("link", name="Back to the mesh as it is").click()
    expect(page.locator("#fullest a").first).to_contain_text("Gw ↔ Hill60% full")
    expect(page.locator("#scenario")).to_be_hidden()


def test_search_box_takes_keys_and_tab_moves_on(visit, workers):
    workers.start()
    page = visit(workers)
    box = page.get_by_placeholder("Find a router")
    box.click()
    page.keyboard.type("illx")
    page.keyboard.press("Backspace")
    expect(box).to_have_value("ill")
    expect(page.locator("#matches a")).to_have_count(2)
    page.keyboard.press("Tab")
    expect(page.locator("#matches a").first).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_have_text("Mill mill")
    box.click()
    page.keyboard.press("Tab")
    expect(box).not_to_be_focused()


def test_search_puts_the_exact_match_first(visit, workers):
    names = {str(100 + number): f"Mill Lane {number}" for number in range(1, 13)}
    names |= {"12": "Water tower", "900": "Mill", "901": "Café 12", "902": "Café 112", "903": "Barn 17"}
    graph = [antenna(node_id, name=name) for node_id, name in names.items()]
    workers.start(graph=graph, rates=dict.fromkeys(names, M))
    page = visit(workers)
    expect(page.locator("#map")).to_have_attribute("data-routers", "17")
    for typed, node_id in {
        "Mill": "900",
        "12": "12",
        "mill lane 1": "101",
        "cafe": "901",
        "7": "107",
    }.items():
        page.get_by_placeholder("Find a router").click()
        page.keyboard.type(f"{typed}\n")
        expect(page.locator("#title")).to_have_text(f"{names[node_id]} {node_id}")


def test_page_says_which_router_is_silent_or_refused_since_when_and_why(visit, workers):
    worker = workers.start()
    for _ in range(4):
        workers.elsewhere(worker.next_round, without=["hill", "farm"])
    worker.refuse(None, "mill", "rx_bps should be a number.", T0)
    worker.refuse(None, "mill", "rx_bps should be a number.", T0 + 600)
    page = visit(workers)
    expect(page.locator("#problems a")).to_contain_text(
        [
            "Mill2 records refusedrx_bps should be a number. Since 1 Jan, 01:00, last at 1 Jan, 01:10.",
            "FarmsilentNo traffic report since 1 Jan, 02:55. It routes through Hill, which is silent too.",
            "HillsilentNo traffic report since 1 Jan, 02:55.",
        ]
    )
    expect(page.locator("#alerts a")).to_contain_text(["Also silent behind it: Farm."])
    page.locator("#alerts a").click()
    expect(page.locator("#facts")).to_contain_text("Last heard1 Jan, 02:55")


def test_wrong_clock_is_named_on_the_page_and_only_warned_of_in_the_health_check(visit, workers):
    latest = workers.start().status.latest
    latest["default"] = replace(latest["default"], wrong_clocks={"farm": -1800})
    expect(visit(workers).locator("#problems")).to_have_text("Farmwrong clockIts clock is 30 min behind.")
    status, health = fetch(workers, "/healthz")
    assert (status, len(health["warnings"])) == (200, 1)


def test_all_of_sixteen_alerts_are_listed_in_red_with_their_times(visit, workers):
    rates = {f"roof-{number}": (9.2 + number / 10) * M for number in range(16)}
    workers.start(graph=star(rates), rates=rates)
    page = visit(workers)
    alerts = page.locator("#alerts a")
    expect(alerts).to_contain_text(["Raised 1 Jan, 03:00."] * 16)
    expect(page.locator("#alerts .bad")).to_have_count(16)
    expect(page.locator("#fullest .bad")).to_have_count(page.locator("#fullest a").count())
    assert {*alerts.locator("> span:first-child").all_inner_texts()} == {f"hub ↔ {name}" for name in rates}
    last = alerts.last.locator("b").first.inner_text()
    alerts.last.click()
    expect(page.locator("#title")).to_have_text(last)


def test_nothing_of_one_mesh_shows_under_another_even_while_its_owner_is_away(visit, workers):
    worker = workers.start()
    other = workers.start("other", star(["tower"]), {"tower": M})
    other.refuse(None, "mill", "Refused in the town.", T0)
    worker.refuse("other", "tower", "Refused in the other.", T0)
    worker.status.problems["default/work"] = "The town has trouble."
    page = visit(workers, mesh="other")
    expect(page.locator("#problems")).to_contain_text("Refused in the other.")
    assert "town" not in page.inner_text("body")

    page.get_by_label("Mesh", exact=True).select_option("default")
    expect(page.locator("#problems > *")).to_contain_text(["Refused in the town."])
    expect(page.locator("#title")).to_have_text("Gw ↔ Hill")
    page.get_by_placeholder("Find a router").click()
    page.keyboard.type("mill")
    expect(page.locator("#matches a")).to_have_count(1)
    other.is_away = True
    with page.expect_request("**/api/map?mesh=other"):
        page.get_by_label("Mesh", exact=True).select_option("other")
    assert not any(word in page.inner_text("body") for word in ("Mill", "Hill", "town"))


def test_card_comes_back_when_the_next_one_never_arrived(visit, workers):
    workers.start()
    page = visit(workers, mesh="default", router="hill")
    page.route("**/api/link?*", lambda request: None)
    with page.expect_request("**/api/link?*"):
        page.locator("#neighbours a").first.click()
    expect(page.locator("#title")).to_be_empty()
    page.go_back(wait_until="commit")
    expect(page.locator("#title")).to_have_text("Hill hill")


def test_router_shows_its_link_s_own_capacity(visit, workers):
    workers.start()
    page = visit(workers, router="hill")
    expect(page.locator("#neighbours a").first).to_contain_text("Link to Gw60% full50 Mbit/s link")
    assert "Capacity" not in page.inner_text("#facts")


def test_link_that_shares_its_radio_says_why_it_is_fuller_than_its_own_traffic(visit, workers):
    radio = {"medium": "radio", "interface": "radio0", "phy_rate_bps": 100 * M / 0.6}
    graph = [channel("hub", name, **radio) for name in "ab"]
    graph += [route("hub", "ab"), route("a", ["hub"], "hub"), route("b", ["hub"], "hub")]
    workers.start(graph=graph, rates={"a": 10 * M, "b": 85 * M, "hub": 500 * M})
    page = visit(workers, link=["a", "hub"])
    expect(page.locator("#facts")).to_contain_text("10 Mbit/s, 95% fullcounting the other links on its radio")
    expect(page.locator("#alerts")).to_contain_text("10 Mbit/s on a 100 Mbit/s link that shares its radio")


def test_router_without_links_offers_no_what_if(visit, workers):
    workers.start(graph=star(["a"]), rates={"a": M, "lone": M})
    page = visit(workers, router="lone")
    expect(page.locator("#title")).to_have_text("lone")
    expect(page.locator("#actions")).to_be_empty()


def test_unknown_address_is_not_found_and_a_router_without_traffic_has_no_data(visit, workers):
    workers.start()
    page = visit(workers, router="nobody")
    expect(page.locator("#detail")).to_have_text(
        "Not found This mesh has no router “nobody”.", use_inner_text=True
    )
    click_on_map(page, *PLACES["ghost"])
    expect(page.locator("#title")).to_have_text("Ghost ghost")
    expect(page.locator("#remark")).to_contain_text("No traffic data")
    page.evaluate("location.hash = 'link=gw&link=farm'")
    expect(page.locator("#remark")).to_contain_text("no link Gw ↔ Farm")
    page.evaluate("location.hash = 'mesh=nowhere&router=hill'")
    expect(page.locator("#notices")).to_contain_text("Mesh “nowhere” was not found.")
    assert "Hill" not in page.inner_text("body")


def test_focus_stays_on_its_row_when_a_round_moves_it_off_the_list(visit, workers):
    rates = {f"roof-{number}": (1 + number / 2) * M for number in range(12)}
    worker = workers.start(graph=star(rates), rates=rates)
    page = visit(workers)
    expect(page.locator("#fullest a").first).to_contain_text("roof-11")
    page.locator("#fullest a").first.focus()
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_contain_text("roof-1060% full")
    workers.elsewhere(worker.next_round, **{"roof-10": 0.1 * M})
    expect(page.locator(":focus")).to_contain_text("roof-101% full")
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_have_text("hub ↔ roof-10")


def test_chart_library_that_fails_to_load_gives_a_notice_and_a_retry(visit, workers):
    worker = workers.start()
    page = visit(workers, chart="fails once", router="farm")
    expect(page.get_by_role("alert")).to_contain_text("did not load")
    workers.elsewhere(worker.next_round, farm=(3 * M, 2 * M))
    expect(page.locator("#facts")).to_contain_text("Expected peak5 Mbit/s")
    page.get_by_role("button", name="Try again").click()
    expect_chart(page, measured=5, expected=5)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_page_says_when_it_is_out_of_date_and_recovers(visit, workers):
    workers.start()
    page = visit(workers)
    expect(page.locator("#title")).to_have_text("Gw ↔ Hill")
    page.route("**/api/**", lambda request: request.abort(), times=1)
    expect(page.locator("#notices")).to_contain_text("out of date")
    expect(page.locator("#notices")).to_be_empty()


def test_router_s_address_on_a_phone_opens_on_that_router_and_names_stay_text(visit, workers):
    workers.start(
        graph=[*star([HOSTILE]), antenna(HOSTILE, name=f"name {HOSTILE}")], rates={HOSTILE: 9.9 * M}
    )
    page = visit(workers, options={"viewport": PHONE, "is_mobile": True, "has_touch": True}, router=HOSTILE)
    expect(page.locator("#title")).to_have_text(f"name {HOSTILE} {HOSTILE}")
    expect(page.locator("#title")).to_be_in_viewport(ratio=1)
    expect(page.locator("#facts")).to_be_in_viewport()
    page.locator("#alerts a").tap()
    expect(page.locator("#title")).to_have_text(f"name {HOSTILE} ↔ hub")
    expect(page.locator("#title")).to_be_in_viewport(ratio=1)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 1]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_page_speaks_plainly_and_names_its_time_zone(visit, workers):
    worker = workers.start()
    worker.add([route("mill", ["gw", "hill", "ghost"], "hill", at_s=WINDOWS * WINDOW_S)])
    workers.elsewhere(worker.next_round, hill=(36 * M, 20 * M))
    page = visit(workers)
    expect(page.locator("#period")).to_contain_text("Forecast for 1 Jan, 03:05 to 1 Jan, 04:05")
    expect(page.locator("#period")).to_contain_text("Times are in Europe/Berlin time (UTC+01:00).")
    expect(page.locator("#reroutes")).to_have_text("Mill1 Jan, 03:00Now through Hill, instead of Gw.")
    expect(page.locator("#tiles")).to_contain_text("Forecast accuracyNot known yet")
    expect(page.locator("#facts")).to_contain_text("Expected peak33 Mbit/s, 66% full")
    text = page.inner_text("body")
    assert not any(word in text for word in ("fills now", "last value", "p50", "null", "undefined", "NaN"))


def test_page_works_behind_a_proxy_with_a_login_under_a_sub_path(visit, workers, run, tmp_path):
    workers.start()
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (port, workers.port))
    (tmp_path / "passwords").write_text("operator:{PLAIN}test\n")
    run(port, "nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf")
    login = {"http_credentials": {"username": "operator", "password": "test"}}
    page = visit(port, chart=True, path="/tools/meshcast", options=login, router="hill")
    page.get_by_role("link", name="What if this router fails?").click()
    expect(page.locator("#scenario")).to_contain_text("1 router would be cut off: Farm.")
    click_on_map(page, 0.01, 0)
    expect_chart(page, expected=4)
