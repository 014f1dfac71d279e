import socket

import pytest

from tidefeed.cli.deployment import Deployment
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings, WebSettings
from tidefeed.web.address import listen, url_of

TOKEN = "made-up-tökén"
GUARDED = ["/", "/static/overview.js", "/dashboard/overview", "/metrics", "/openapi.json"]


@pytest.mark.parametrize("path", GUARDED)
def test_with_a_token_every_page_needs_it_as_a_bearer_or_a_password(serve, path):
    http = serve(token=TOKEN).http
    wrong = [b"", b"Bearer", b"Bearer made-up", b"Basic !", b"Basic " + TOKEN.encode(), TOKEN.encode()]
    assert {http.get(path, headers={b"Authorization": each}).status_code for each in wrong} == {401}
    assert http.get(path).headers["WWW-Authenticate"].startswith("Basic")
    assert http.get(path, auth=("anyone", TOKEN)).status_code == 200
    bearer = {b"Authorization": f"bearer {TOKEN}".encode(), b"Host": b"feed.example"}
    assert http.get(path, headers=bearer).status_code == 200


def test_only_the_probes_need_no_token(serve):
    web = serve(token=TOKEN)
    assert {
        web.http.post(path, json={}).status_code
        for path in ("/v1/recommend", "/v1/events", "/dashboard/user")
    } == {401}
    assert {web.http.get(path).status_code for path in ("/healthz", "/readyz")} == {200}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8080", "[::1]:8080", "[::1]")),
        *((host, 403) for host in ("", "other.example:8080", "localhost.example", "127.0.0.1.example")),
    ],
)
def test_without_a_token_only_a_loopback_host_is_served(web, host, status):
    assert web.http.get("/dashboard/overview", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("path", ["/v1/recommend", "/v1/events", "/dashboard/user"])
def test_nothing_that_another_site_can_send_without_asking_is_taken(web, path):
    for kind in ("text/plain", "text/plain; application/json", "application/x-www-form-urlencoded", ""):
        assert web.http.post(path, content=b"{}", headers={"Content-Type": kind}).status_code == 415
    asked = web.http.options(
        path, headers={"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
    )
    assert (asked.status_code, "Access-Control-Allow-Origin" in asked.headers) == (405, False)


def test_the_page_may_run_only_its_own_scripts_and_no_other_file_is_served(web):
    assert "script-src 'self';" in web.http.get("/").headers["Content-Security-Policy"]
    assert {web.http.get(f"/static/{name}").status_code for name in ("..%2Fguard.py", "guard.py")} == {404}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "feed.example"])
@pytest.mark.parametrize("token", [None, ""])
def test_any_address_but_loopback_needs_a_token(host, token):
    with pytest.raises(TidefeedError, match="TIDEFEED_WEB__TOKEN"):
        listen(WebSettings(host=host, token=token))


def test_an_address_for_all_is_named_as_one_that_a_browser_can_open():
    assert [url_of(WebSettings(host=host)) for host in ("0.0.0.0", "::")] == [
        "http://127.0.0.1:8080",
        "http://[::1]:8080",
    ]


def test_a_taken_port_is_left_for_another_only_if_the_user_did_not_name_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(TidefeedError, match=f"port {port}"):
            Deployment(Settings(data=tmp_path, web={"port": port}), None)._choose_web_port()
        deployment = Deployment(Settings(data=tmp_path), None)
        deployment.settings.web.port = port  # as if it were the default
        assert deployment._choose_web_port()
        assert not deployment.web_url.endswith(f":{port}")
