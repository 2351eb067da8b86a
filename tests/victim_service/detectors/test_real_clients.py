"""Specialised clients, made-up rows, another gateway's log, and the webhook."""

import base64
import hmac
import json

import pandas as pd
import pytest

from tests.support.census import census, made_up, send
from tests.support.fake_api import fake_api
from tests.support.processes import Server, assert_one_sentence, mexmi, wait_until

LATER = census(seed=1).drop(columns="label")
CLIENTS = {
    "married over 30": LATER.query("married == 'yes' and age > 30")[:800],
    "pilots": LATER.query("job == 'pilot'")[:800],
    "near the boundary": LATER.query("65 < pay < 85")[:800],
    "the same every day": pd.concat([LATER[:100]] * 8),
    "=thief": made_up(LATER[:100]),
}


def test_a_batch_of_made_up_rows_is_withheld_and_specialists_are_not(census_victim, tmp_path):
    statuses = iter([503, 200])
    with fake_api(lambda _: (next(statuses), {}, {})) as (url, seen):
        hook = {"MEXMI_WEBHOOK_URL": f"{url}/hook-token", "MEXMI_WEBHOOK_SECRET": "signing"}
        with Server(census_victim, tmp_path, "--enforcement", "block", **hook) as server:
            found = {}
            for name, rows in CLIENTS.items():
                key = server.new_key(name=name)["secret"]
                found[name] = send(server, rows, key).status_code, server.used(key)
            assert found == dict.fromkeys(CLIENTS, (200, 800)) | {"=thief": (403, 0)}
            assert server.admin("GET", "/queries?limit=1")[0]["protocol"] == "withheld"
            wait_until(lambda: len(seen) == 2)
    first, retry = seen
    assert (first.body, first.headers["webhook-id"]) == (retry.body, retry.headers["webhook-id"])
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(retry.headers).encode() + retry.body
    signature = base64.b64encode(hmac.digest(b"signing", signed, "sha256")).decode()
    assert retry.headers["webhook-signature"] == f"v1,{signature}"
    alert = json.loads(retry.body)["data"]
    assert (alert["key_name"], alert["reason"]) == ("=thief", "odd")
    assert "of honest clients'" in alert["detail"]
    assert "hook-token" not in server.output


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_another_gateways_log_is_ranked(census_victim, tmp_path, suffix):
    log = pd.concat([rows[:150].assign(Client=name) for name, rows in CLIENTS.items()])
    log = log.assign(time=pd.date_range("2026-12-01", periods=len(log), freq="min").astype(str))
    log = log.reset_index(drop=True).astype({"age": str}).assign(answer=None)
    log.loc[3, "age"], log.loc[7, "time"], log.loc[0, "answer"] = "old", "noon", "high"
    log.loc[5, "age"] = "NA"
    file, database = tmp_path / f"log.{suffix}", ("--database", f"sqlite:///{tmp_path}/ledger.db")
    if suffix == "jsonl":
        log.to_json(file, orient="records", lines=True)
    else:
        getattr(log, f"to_{suffix}")(file, index=False)
    said = mexmi("log", "import", file, "--victim", census_victim, *database).stdout
    assert "Added 698 queries of 5 clients." in said
    assert "Row 4: Column 'age' takes numbers, not 'old'." in said
    assert "Row 8: 'noon' is no time" in said
    assert "Added 0 queries" in mexmi("log", "import", file, *database).stdout
    done = mexmi("log", "replay", "--json", "--html", tmp_path / "page.html", *database)
    assert next(iter(json.loads(done.stdout))) == "=thief"
    page = (tmp_path / "page.html").read_text()
    assert "1 of 5 clients looked like a thief" in page
    assert "from 2026-12-01 to 2026-12-01" in page
    unnamed = mexmi("log", "import", file, "--client", "who", *database, check=False)
    assert_one_sentence(unnamed, 2, "no client column", "--client")
