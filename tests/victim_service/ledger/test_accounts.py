"""Keys, their terms, and what one key can learn about another."""

import json
import time

import pytest

from tests.support.processes import ADMIN_KEY, assert_one_sentence, mexmi


def test_a_keys_life_from_the_command_line(server, digits):
    def keys(*arguments, **options):
        return mexmi("keys", *arguments, MEXMI_DATABASE=server.database, **options)

    name = "[red]=team"
    secret = keys("create", name, "--quota", 5, "--price", 40).stdout.strip()
    assert server.infer(digits[:5], secret).status_code == 200
    keys("set", name, "--no-quota")
    statuses = []
    for action in ("block", "unblock", "revoke"):
        keys(action, name)
        statuses.append(server.infer(digits[:1], secret).status_code)
    assert statuses == [403, 200, 401]
    listed = json.loads(keys("list", "--json").stdout)[-1]
    assert (listed["used"], listed["cost"], listed["status"]) == (6, 0.24, "revoked")
    assert name in keys("list").stdout
    assert server.client.get("/v1/usage", headers={"x-auth-token": secret}).status_code == 401
    assert_one_sentence(keys("unblock", name, check=False), 2, "revoked, which is final")
    assert_one_sentence(keys("create", name, check=False), 2, "already exists")


def test_a_rate_limit_says_when_to_return_and_charges_nothing(server, digits):
    key = server.new_key(rate_limit=10)["secret"]
    assert server.infer(digits[:25], key).status_code == 200
    refused = server.infer(digits[:1], key)
    assert (refused.status_code, server.used(key)) == (429, 25)
    time.sleep(int(refused.headers["retry-after"]))
    assert server.infer(digits[:1], key).status_code == 200


def test_a_retry_gets_the_stored_answer_even_when_spent_or_blocked(server, digits):
    account, once = server.new_key(quota=3), {"idempotency-key": "first"}
    key = account["secret"]
    first = server.infer(digits[:3], key, headers=once)
    assert server.infer(digits[:3], key, headers=once).content == first.content
    server.admin("POST", f"/keys/{account['id']}/block")
    assert server.infer(digits[:3], key, headers=once).content == first.content
    assert server.infer(digits[1:4], key, headers=once).json()["code"] == "idempotency_mismatch"
    assert server.used(key) == 3
    assert len(server.admin("GET", f"/queries?key_id={account['id']}")) == 3


def test_idempotency_keys_belong_to_one_api_key(server, digits):
    for rows in (digits[:1], digits[1:3]):
        key = server.new_key()["secret"]
        assert server.infer(rows, key, headers={"idempotency-key": "same"}).status_code == 200
        assert server.used(key) == len(rows)


def test_a_users_key_opens_nothing_under_admin(server, key):
    paths = server.client.get("/openapi.json").json()["paths"]
    routes = [(m, p) for p, methods in paths.items() for m in methods if p.startswith("/admin")]
    assert len(routes) >= 9
    for method, path in [*routes, ("get", "/admin"), ("get", "/metrics")]:
        reply = server.client.request(
            method, path.replace("{key_id}", "1"), headers={"x-auth-token": key}
        )
        assert reply.status_code == 401, path


def test_the_admin_key_buys_no_query(server, digits):
    assert server.infer(digits[:1], ADMIN_KEY).status_code == 401


@pytest.mark.parametrize(
    "terms", [{"quota": -1}, {"quota": 10**30}, {"name": "a\0b"}, {"qouta": 1}]
)
def test_bad_terms_are_refused(server, terms):
    reply = server.client.post(
        "/admin/keys", json={"name": "n"} | terms, headers={"x-auth-token": ADMIN_KEY}
    )
    assert reply.status_code == 400
    assert next(iter(terms)) in reply.json()["error"]


def test_metrics_count_traffic_and_keep_alerts_for_the_operator(server, digits):
    account = server.new_key(name="confidential customer")
    server.infer(digits[:1], account["secret"])
    server.infer(digits[:1], "no key")
    public = server.client.get("/metrics").text
    private = server.client.get("/metrics", headers={"authorization": f"Bearer {ADMIN_KEY}"}).text
    assert 'mexmi_requests_total{protocol="v2",status="200"' in public
    assert ('status="401"' in public, 'status="401"' in private) == (False, True)
    assert f'"{server.process.pid}"' not in public
    assert ("mexmi_alerts_total" in public, "mexmi_alerts_total" in private) == (False, True)
    assert not any(text in private for text in ("confidential", account["secret"], ADMIN_KEY))
