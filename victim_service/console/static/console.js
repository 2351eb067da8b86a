import { byId, show } from "./dom.js";
import * as views from "./views.js";

const REFRESH_MS = 2000;
// A header, unlike a cookie, is never sent by another site's page; the tab forgets it on closing.
const STORED_KEY = "mexmi-admin-key";

class SignedOut extends Error {}

// Usage counts from the ledger over time, which give rates that cover every replica.
let samples = [];
let latestRefresh = 0;
let timer;

async function api(path, method = "GET") {
  const reply = await fetch(`/admin${path}`, { method, cache: "no-store", headers: { "X-Auth-Token": sessionStorage.getItem(STORED_KEY) } });
  if (reply.status === 401) throw new SignedOut("That is not the admin key.");
  const content = await reply.json();
  if (!reply.ok) throw new Error(content.error);
  return content;
}

function record(now, keys) {
  // Samples close together, as after a click, would give jumpy rates.
  if (samples.length && now - samples.at(-1).now < 1) return;
  const used = new Map(keys.map((key) => [key.id, key.used]));
  used.set(undefined, keys.reduce((sum, key) => sum + key.used, 0));
  samples = [...samples.filter((sample) => now - sample.now <= views.RATE_SECONDS), { now, used }];
}

function rates(keyId) {
  const used = (sample) => sample.used.get(keyId) ?? 0;
  return samples.slice(1).map((sample, index) => [
    sample.now - samples.at(-1).now,
    (used(sample) - used(samples[index])) / (sample.now - samples[index].now),
  ]);
}

function showProblem(error) {
  byId("problem").hidden = !error;
  show("problem", error instanceof TypeError ? "The server cannot be reached." : error?.message);
}

function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("signed-in").hidden = byId("sign-out").hidden = !signedIn;
}

function signOut() {
  sessionStorage.removeItem(STORED_KEY);
  showSignedIn(false);
  byId("admin-key").focus();
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latestRefresh;
  if (!sessionStorage.getItem(STORED_KEY)) return signOut();
  const id = location.hash.match(/^#key=(\d+)$/)?.[1];
  const filter = id ? `?key_id=${id}` : "";
  try {
    const [overview, keys, alerts, queries, detail] = await Promise.all([
      api("/overview"), api("/keys"), api(`/alerts${filter}`), api(`/queries${filter}`), id && api(`/keys/${id}`),
    ]);
    if (turn !== latestRefresh) return;
    showProblem(null);
    showSignedIn(true);
    record(overview.now, keys);
    byId("keys-card").hidden = Boolean(detail);
    byId("detectors").hidden = !detail;
    views.showService(overview);
    views.showSummary(keys, keys.find((key) => key.id === detail?.id), rates(detail?.id));
    if (detail) views.showEvidence(detail.evidence);
    else views.showKeys(keys, (keyId) => rates(keyId).at(-1)?.[1]);
    views.showAlerts(alerts);
    views.showQueries(queries, keys);
  } catch (error) {
    if (turn !== latestRefresh) return;
    showProblem(error);
    if (error instanceof SignedOut) return signOut();
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // Keys are ASCII, and anything else could not travel in a header.
  sessionStorage.setItem(STORED_KEY, byId("admin-key").value.trim().replace(/[^!-~]/g, "?"));
  byId("admin-key").value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  signOut();
  location.reload();
});
byId("filter").addEventListener("input", refresh);
addEventListener("hashchange", refresh);
addEventListener("click", ({ target: { dataset } }) => {
  if (dataset?.action) api(`/keys/${dataset.key}/${dataset.action}`, "POST").then(refresh, showProblem);
});
refresh();
