import { histogramChart, rateChart, traceChart } from "./charts.js";
import { byId, html, number, show, table } from "./dom.js";

export const RATE_SECONDS = 120;
const KEYS_SHOWN = 100;
const REASONS = { distances: "Unnatural distances", repeats: "Mostly repeats", doubtful: "Many doubtful answers", group: "In a suspicious group" };
const NAMES = { prada: "PRADA", confidence: "Confidence" };
const nameOf = (detector) => NAMES[detector] ?? detector;

const keyLink = (id, name) => html("a", { href: `#key=${id}`, title: name }, name);
const status = (key) => html("span", { class: key.status }, key.status);
const alertCount = (count) => html("span", count ? { class: "alarm" } : {}, number(count));
const figures = (pairs) => pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
const moment = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
const total = (keys, field) => keys.reduce((sum, key) => sum + key[field], 0);

function actions(key) {
  const button = (action, text) => html("button", { "data-key": key.id, "data-action": action }, text);
  const offered = { active: ["block"], degraded: ["unblock", "block"], blocked: ["unblock"], revoked: [] }[key.status];
  return html("span", {}, ...offered.map((action) => button(action, action === "block" ? "Block" : "Unblock")));
}

export function showService({ answers, detectors, enforcement }) {
  const detection = detectors.length ? `${detectors.map(nameOf).join(", ")}; on alarm: ${enforcement}` : "no detector";
  show("service", `Answers: ${answers} · ${detection}`);
}

// `chosen` is the key in view, or undefined for the whole service.
export function showSummary(keys, chosen, rates) {
  const counted = chosen ? [chosen] : keys;
  show("title", chosen ? chosen.name : "All traffic");
  show("actions", chosen && actions(chosen));
  show("figures", ...figures([
    ["Queries a second", number(rates.at(-1)?.[1], 1)],
    ["Queries", number(total(counted, "used"))],
    ["Cost", number(total(counted, "cost"), 2)],
    ["Alerts", alertCount(total(counted, "alerts"))],
    ...(chosen
      ? [["Status", status(chosen)], ["Quota", number(chosen.quota)], ["Rate limit", number(chosen.rate_limit, 3)]]
      : [["Keys", number(keys.length)]]),
  ]));
  show("rate", rateChart(rates, RATE_SECONDS, byId("rate").clientWidth));
}

export function showKeys(keys, rateOf) {
  const wanted = byId("filter").value.toLowerCase();
  // By alerts and then by age, so that rows do not move under the pointer as usage changes.
  const matching = keys.filter((key) => key.name.toLowerCase().includes(wanted)).sort((a, b) => (b.alerts > 0) - (a.alerts > 0));
  const rows = matching.slice(0, KEYS_SHOWN).map((key) => [
    keyLink(key.id, key.name), status(key), number(key.used), number(key.quota), number(rateOf(key.id), 1),
    number(key.rate_limit, 3), number(key.cost, 2), alertCount(key.alerts), actions(key),
  ]);
  const hidden = matching.length - rows.length;
  show("keys",
    table(["Name", "Status", "Used", "Quota", "Queries/s", "Rate limit", "Cost", "Alerts", ""], rows, "No key matches."),
    hidden ? html("p", { class: "muted" }, `${number(hidden)} more; filter by name to find them.`) : null);
}

export function showEvidence(evidence) {
  const available = byId("rate").clientWidth;
  const width = available > 700 ? available / 2 : available;
  const parts = evidence.flatMap((found) => [
    html("h2", {}, nameOf(found.detector)),
    html("dl", {}, ...figures([
      ["Now", html("span", found.alarmed ? { class: "alarm" } : {}, found.alarmed ? "alarm" : "quiet")],
      ["Statistic", number(found.statistic, 3)],
      ["First alarm at query", number(found.first_alarm)],
      ["Queries read", number(found.queries)],
      ...Object.entries(found.counts).map(([name, count]) => [name[0].toUpperCase() + name.slice(1), number(count)]),
    ])),
    found.trace.length
      ? html("div", { class: "charts" }, traceChart(found, found.histogram_counts.length ? width : available), found.histogram_counts.length ? histogramChart(found, width) : null)
      : html("p", { class: "muted" }, "Too few distinct queries for a test so far."),
  ]);
  show("detectors", ...(parts.length ? parts : [html("p", { class: "muted" }, "No detector has read this key's queries.")]));
}

export function showAlerts(alerts) {
  const rows = alerts.map((alert) => [
    keyLink(alert.key_id, alert.key_name), REASONS[alert.reason] ?? alert.reason, number(alert.query || null), moment(alert.raised_at),
  ]);
  show("alerts", table(["Key", "Reason", "Query", "When"], rows, "No alerts."));
}

export function showQueries(queries, keys) {
  const names = new Map(keys.map((key) => [key.id, key.name]));
  const tiles = queries.map((query) => {
    const title = `${names.get(query.key_id)}, query ${query.query}, ${moment(query.answered_at)}`;
    const input = !query.preview ? html("span", { class: "muted" }, "pruned")
      : query.preview.image ? html("img", { src: query.preview.image, alt: title })
      : html("q", {}, query.preview.text);
    return html("figure", { title }, input, html("figcaption", {}, html("b", {}, query.label), ` ${query.score}`));
  });
  show("queries", ...(tiles.length ? tiles : [html("p", { class: "muted" }, "No queries yet.")]));
}
