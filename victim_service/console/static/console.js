import { ask } from "./actions.js";
import { api, SignedOut, STORED_KEY } from "./api.js";
import { byId, moment, show } from "./dom.js";
import { showKeys, sortBy } from "./keys.js";
import * as views from "./views.js";

const REFRESH_MS = 2000;

// Usage counts from the ledger over time, which give rates that cover every replica.
let samples = [];
let keys = [];
let latestRefresh = 0;
let timer;
// Counted from the oldest, so that a new alert moves none of those in view.
let topAlert = null;
let alertCount = 0;
let queryCursors = [];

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
  const since = samples.length && !(error instanceof SignedOut) ? ` This page shows ${moment(samples.at(-1).now)}.` : "";
  byId("problem").hidden = !error;
  document.body.classList.toggle("stale", Boolean(error));
  show("problem", error && error.message + since);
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

async function load(turn) {
  const { key: id, until } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const [overview, listed] = await Promise.all([api("/overview"), api("/keys")]);
  const chosen = listed.find((key) => `${key.id}` === id);
  const count = (chosen ? [chosen] : listed).reduce((sum, key) => sum + key.alerts, 0);
  const top = topAlert || count;
  const query = (more) => new URLSearchParams(Object.entries({ key_id: chosen?.id, ...more }).filter(([, value]) => value));
  const [alerts, queries, log, detail] = await Promise.all([
    api(`/alerts?${query({ limit: views.ALERTS_SHOWN, offset: count - top })}`),
    api(`/queries?${query({ limit: views.QUERIES_SHOWN, before: queryCursors.at(-1), until_query: chosen && until })}`),
    api(`/actions?${query({ limit: 20 })}`),
    chosen && api(`/keys/${chosen.id}`),
  ]);
  if (turn !== latestRefresh) return;
  record(overview.now, listed);
  keys = listed.map((key) => ({ ...key, rate: rates(key.id).at(-1)?.[1] }));
  [topAlert, alertCount] = [top, count];
  showProblem(null);
  showSignedIn(true);
  views.showService(overview);
  const isUnknown = Boolean(id) && !chosen;
  byId("back").hidden = !id;
  byId("unknown").hidden = !isUnknown;
  byId("page").hidden = isUnknown;
  show("unknown", `There is no key ${id}.`);
  byId("keys-card").hidden = Boolean(chosen);
  byId("detectors").hidden = !chosen;
  views.showSummary(keys, chosen, rates(chosen?.id));
  if (chosen) views.showEvidence(detail.evidence);
  else showKeys(keys);
  views.showAlerts(alerts.filter((alert) => keys.some((key) => key.id === alert.key_id)), keys, count - top, top - views.ALERTS_SHOWN);
  views.showQueries(queries, keys, chosen && until, !queryCursors.length);
  views.showLog(log);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latestRefresh;
  if (!sessionStorage.getItem(STORED_KEY)) return signOut();
  try {
    await load(turn);
  } catch (error) {
    if (turn !== latestRefresh) return;
    showProblem(error);
    if (error instanceof SignedOut) return signOut();
  }
  if (turn === latestRefresh) timer = setTimeout(refresh, REFRESH_MS);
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
byId("rerank").addEventListener("click", () => {
  sortBy();
  refresh();
});
addEventListener("hashchange", () => {
  // The last page's figures and buttons must not stand for this one's.
  byId("page").hidden = true;
  [topAlert, queryCursors] = [null, []];
  refresh();
});
addEventListener("click", ({ target: { dataset = {} } }) => {
  if (dataset.action) return ask({ ...dataset }, keys.find((key) => `${key.id}` === dataset.key), refresh);
  if (dataset.sort) sortBy(dataset.sort, true);
  else if (dataset.alerts) topAlert = Math.min(topAlert - dataset.alerts * views.ALERTS_SHOWN, alertCount);
  else if (dataset.before) queryCursors.push(dataset.before);
  else if (dataset.before === "") queryCursors.pop();
  else return;
  refresh();
});
refresh();
