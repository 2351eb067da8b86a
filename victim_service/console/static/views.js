import { histogramChart, rateChart, traceChart } from "./charts.js";
import { button, byId, html, moment, number, show, table, visible } from "./dom.js";
import { alertCount, keyLink, status } from "./keys.js";

export const RATE_SECONDS = 120;
export const ALERTS_SHOWN = 5, QUERIES_SHOWN = 24;
const REASONS = {
  distances: "Unnatural distances", repeats: "Mostly repeats", doubtful: "Many doubtful answers", odd: "Rows that look made up", group: "In a suspicious group",
};
const NAMES = { prada: "PRADA", confidence: "Confidence", unfamiliar: "Made-up rows" };
const nameOf = (detector) => NAMES[detector] ?? detector;

const figures = (pairs) => pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
const total = (keys, field) => keys.reduce((sum, key) => sum + key[field], 0);
const nothing = (words) => html("p", { class: "muted" }, words);

// A button that does not apply is disabled, not removed, so that the others stay where they are.
function actions(key, labels, data = {}) {
  const applies = { block: key.status !== "blocked", unblock: key.status !== "active", degrade: key.status === "active", watch: !key.watched };
  const isOff = (action) => applies[action] === false || (key.status === "revoked" && action !== "dismiss");
  return Object.entries(labels).map(([action, label]) => button(label, { action, key: key.id, ...data }, isOff(action)));
}

export function showService({ answers, detectors, enforcement }) {
  const detection = detectors.length ? `${detectors.map(nameOf).join(", ")}; on alarm: ${enforcement}` : "no detector";
  show("service", `Answers: ${answers} · ${detection}`);
}

// `chosen` is the key in view, or undefined for the whole service.
export function showSummary(keys, chosen, rates) {
  const counted = chosen ? [chosen] : keys;
  show("title", chosen ? `${visible(chosen.name)} (key ${chosen.id})` : "All traffic");
  show("actions", ...(chosen ? actions(chosen, { change: "Change", degrade: "Labels only", block: "Block", unblock: "Unblock", revoke: "Revoke" }) : []));
  show("figures", ...figures([
    ["Queries a second", number(rates.at(-1)?.[1], 1)],
    ["Queries", number(total(counted, "used"))],
    ["Cost", number(total(counted, "cost"), 2)],
    ["Open alerts", alertCount(total(counted, "open_alerts"))],
    ...(chosen
      ? [["Status", status(chosen)], ["Quota", number(chosen.quota)], ["Rate limit", number(chosen.rate_limit, 3)], ["Price of 1,000", number(chosen.price, 4)]]
      : [["Keys", number(keys.length)]]),
  ]));
  show("rate", rateChart(rates, RATE_SECONDS, byId("rate").clientWidth));
}

export function showEvidence(evidence) {
  const available = byId("rate").clientWidth;
  const width = available > 700 ? available / 2 : available;
  const parts = evidence.toSorted((a, b) => b.alarmed - a.alarmed).flatMap((found) => [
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

function alertCard(alert, key) {
  const choices = { watch: "Watch", change: "Lower the quota", degrade: "Labels only", block: "Block", dismiss: "Dismiss" };
  const cause = html("a", { href: `#key=${alert.key_id}${alert.query ? `&until=${alert.query}` : ""}` }, "See its queries");
  return html("div", { class: "alert" },
    html("b", {}, keyLink(alert.key_id, alert.key_name), `: ${REASONS[alert.reason] ?? alert.reason}`),
    html("span", { class: "muted" }, ` ${moment(alert.raised_at)}${alert.query ? `, at query ${number(alert.query)}` : ""}`),
    html("p", {}, alert.detail, " ", cause),
    alert.dismissal ? nothing(`Dismissed: ${alert.dismissal}`) : html("div", { class: "buttons" }, ...actions(key, choices, { raised: alert.raised_at })));
}

// `newer` counts the alerts above this page, which stay there until the operator asks for them.
export function showAlerts(alerts, keys, newer, older) {
  const cards = alerts.map((alert) => alertCard(alert, keys.find((key) => key.id === alert.key_id)));
  show("alerts", ...(cards.length ? cards : [nothing("No alerts.")]));
  show("alert-pages", button(newer ? `${number(newer)} newer` : "Newer", { alerts: -1 }, !newer), button("Older", { alerts: 1 }, older <= 0));
}

export function showQueries(queries, keys, until, isNewest) {
  const names = new Map(keys.map((key) => [key.id, key.name]));
  const tiles = queries.map((query) => {
    const title = `${names.get(query.key_id)}, query ${query.query}, ${moment(query.answered_at)}`;
    const input = !query.preview ? html("span", { class: "muted" }, "pruned")
      : query.preview.image ? html("img", { src: query.preview.image, alt: title })
      : html("q", {}, query.preview.text);
    const caption = html("figcaption", {}, html("b", {}, query.label), ` ${query.score} `, html("span", { class: "alarm" }, query.suspect.join(", ")));
    return html("figure", { title, class: query.suspect.length ? "suspect" : "" }, input, caption);
  });
  show("queries-title", until ? `Queries up to the alert at ${number(Number(until))}` : "Recent queries");
  show("queries", ...(tiles.length ? tiles : [nothing("No queries.")]));
  show("query-pages", button("Newer", { before: "" }, isNewest), button("Older", { before: queries.at(-1)?.cursor }, queries.length < QUERIES_SHOWN));
}

export function showLog(log) {
  const rows = log.map((entry) => [keyLink(entry.key_id, entry.key_name), entry.action, entry.detail, moment(entry.done_at)]);
  show("log", table(["Key", "Action", "Detail", "When"], rows, "None yet."));
}
