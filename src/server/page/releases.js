// What rolled out across all workloads in a period, and how it went.

import { buildLinkWith, buildLink, getParameters, buildWorkloadPath, getZoomTime } from "./address.js";
import { runQuery } from "./queries.js";
import { renderChart } from "./chart.js";
import { buildPeriodLanes } from "./lanes.js";
import { renderBadge, renderToolbar, formatDuration, formatBuild, formatTime, renderPlaceholder, renderSearchBox, renderMuted, renderTable } from "./components.js";
import { h } from "./vendor/preact.js";

const LIMIT = 100;
const HOUR = 3_600_000;
/** @type {Record<string, number>} */
const PERIODS = { "1h": HOUR, "24h": 24 * HOUR, "7d": 7 * 24 * HOUR, "30d": 30 * 24 * HOUR };

/** Newest first. @param {import("./types").Release[]} releases */
export function renderReleaseTable(releases) {
  const buildRow = (/** @type {import("./types").Release} */ release) => {
    const { namespace, workload, revision, started_at, rolled_out_at, failure } = release;
    const recovery = failure?.recovered_at ? `recovered in ${formatDuration(Date.parse(failure.recovered_at) - Date.parse(failure.since))}` : "not recovered";
    const cells = [
      [h("a", { href: buildLink(buildWorkloadPath(namespace, workload), { revision }) }, workload.name), h("div", { class: "soft" }, `${workload.kind} in ${namespace}`)],
      renderBadge(release.result, release.result),
      h("time", null, formatTime(started_at)),
      [`${revision} `, renderMuted(formatBuild(release))],
      release.manager,
      rolled_out_at && rolled_out_at !== started_at && formatDuration(Date.parse(rolled_out_at) - Date.parse(started_at)),
      failure && `${failure.reason}; ${recovery}`,
    ];
    return { key: `${namespace} ${workload.kind} ${workload.name} ${started_at}`, cells };
  };
  return renderTable(["Workload", "Result", "Started", "Release", "By", "Took", "Detail"], releases.toReversed().map(buildRow));
}

/** @param {import("./types").Report} report */
function renderMetrics({ releases, good, failed, change_failure_rate: rate, median_recovery_seconds: recovery, median_duration_seconds: medianDuration, unrecovered }) {
  const formatMedian = (/** @type {number | null} */ seconds) => (seconds === null ? "–" : formatDuration(seconds * 1000));
  const cards = [
    ["Releases", releases.toLocaleString("en"), `${good} good, ${failed} failed`],
    ["Change failure rate", rate === null ? "–" : `${Math.round(rate * 1000) / 10}%`, `${failed} of ${failed + good}`],
    ["Time to recover", formatMedian(recovery), unrecovered ? `median; ${unrecovered} not recovered` : "median"],
    ["Time to roll out", formatMedian(medianDuration), "median"],
  ];
  return h("section", { class: "figures" }, cards.map(([name, value, caption]) => h("div", { class: "card" }, renderMuted(name), h("strong", null, value), renderMuted(caption))));
}

export function renderReleases() {
  const [from, to, requestedPeriod] = [getZoomTime("from"), getZoomTime("to"), getParameters().get("since") ?? ""];
  const period = Object.hasOwn(PERIODS, requestedPeriod) ? requestedPeriod : "24h";
  const formatTimestamp = (/** @type {number | undefined} */ time) => time && new Date(time).toISOString();
  const query = { since: formatTimestamp(from) ?? period, until: formatTimestamp(to), search: getParameters().get("q") };
  const [timeline, list, report] = [runQuery("timeline", { ...query, limit: 3 * LIMIT }), runQuery("releases", { ...query, limit: LIMIT }), runQuery("report", query)];
  const renderPeriodButton = (/** @type {string} */ name) =>
    h("a", { class: "button", href: buildLinkWith({ since: name, from: null, to: null }), "aria-current": !from && name === period }, name);
  const toolbar = renderToolbar(h("h1", null, "What rolled out"), Object.keys(PERIODS).map(renderPeriodButton), renderSearchBox("Search by image, commit or workload  ( / )"));
  if (!timeline.response) return [toolbar, renderPlaceholder(timeline.error)];
  const [now, lanes] = [Date.parse(timeline.response.now), buildPeriodLanes(timeline.response)];
  const earliest = Math.max(now - (PERIODS[period] ?? 0), Math.min(now - 60_000, ...lanes.flatMap((lane) => lane.spans.map((span) => span.from))));
  return [
    toolbar,
    report.response && renderMetrics(report.response),
    renderChart(lanes, [from ?? earliest, Math.min(to ?? now, now)], { from: null, to: null }),
    list.response && h("section", { class: "card" }, list.response.releases.length ? renderReleaseTable(list.response.releases) : "No release in this period."),
  ];
}
