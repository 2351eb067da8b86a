// The table of keys. Its order changes only when the operator asks, so no row moves under the pointer.
import { button, byId, html, number, show, table, visible } from "./dom.js";

const KEYS_SHOWN = 100;
const NAME = "Name", EVIDENCE = "Evidence";

let sorting = { heading: EVIDENCE, direction: -1 };
let positions = null;

export const keyLink = (id, name) => html("a", { class: "name", href: `#key=${id}`, title: `${name} (key ${id})` }, visible(name));
export const alertCount = (count) => html("span", count ? { class: "alarm" } : {}, number(count));
const isSpent = (key) => key.quota != null && key.used >= key.quota;

export function status(key) {
  const isStopped = key.status === "active" && isSpent(key);
  const words = isStopped ? "quota spent" : key.status === "degraded" ? "labels only" : key.status;
  return html("span", { class: isStopped ? "alarm" : key.status }, key.watched ? `${words}, watched` : words);
}

const evidence = (key) => html("span", key.suspicion >= 1 ? { class: "alarm" } : {}, key.suspicion.toFixed(2));

// For each heading: what it sorts by, and what it shows.
const COLUMNS = {
  [NAME]: [(key) => key.name.toLowerCase(), (key) => keyLink(key.id, key.name)],
  [EVIDENCE]: [(key) => key.suspicion, evidence],
  Alerts: [(key) => key.open_alerts, (key) => alertCount(key.open_alerts)],
  Status: [(key) => key.status, status],
  Used: [(key) => key.used],
  Quota: [(key) => key.quota],
  "Queries/s": [(key) => key.rate, (key) => number(key.rate, 1)],
  Price: [(key) => key.price, (key) => number(key.price, 4)],
  Cost: [(key) => key.cost, (key) => number(key.cost, 2)],
};

export function sortBy(heading = sorting.heading, turns = false) {
  const direction = heading !== sorting.heading ? (heading === NAME ? 1 : -1) : turns ? -sorting.direction : sorting.direction;
  sorting = { heading, direction };
  positions = null;
}

function ranked(keys) {
  const valueOf = (key) => COLUMNS[sorting.heading][0](key) ?? Infinity;
  const compare = (a, b) => sorting.direction * ((valueOf(a) > valueOf(b)) - (valueOf(a) < valueOf(b)));
  return keys.toSorted((a, b) => compare(a, b) || b.open_alerts - a.open_alerts || a.id - b.id);
}

function blockButton(key) {
  const action = { active: "block", degraded: "block", blocked: "unblock" }[key.status];
  return action ? button(action === "block" ? "Block" : "Unblock", { action, key: key.id }) : "";
}

export function showKeys(keys) {
  const best = ranked(keys);
  positions ??= new Map(best.map((key, position) => [key.id, position]));
  const held = keys.toSorted((a, b) => (positions.get(a.id) ?? keys.length + a.id) - (positions.get(b.id) ?? keys.length + b.id));
  byId("rerank").disabled = held.every((key, position) => key === best[position]);
  const wanted = byId("filter").value.toLowerCase();
  const matching = held.filter((key) => key.name.toLowerCase().includes(wanted));
  const cells = (key) => Object.values(COLUMNS).map(([valueOf, cell]) => (cell ? cell(key) : number(valueOf(key))));
  const arrow = (heading) => (heading !== sorting.heading ? "" : sorting.direction > 0 ? " ↑" : " ↓");
  const headings = Object.keys(COLUMNS).map((heading) => button(heading + arrow(heading), { sort: heading }));
  const hidden = matching.length - KEYS_SHOWN;
  show("keys",
    table([...headings, ""], matching.slice(0, KEYS_SHOWN).map((key) => [...cells(key), blockButton(key)]), "No key matches."),
    html("p", { class: "muted" }, "Evidence is how the detectors see a key now; 1 is an alarm.", hidden > 0 ? ` ${number(hidden)} more keys; sort or filter to find them.` : null));
}
