// One workload: the verdict, the lanes, and the records beneath.

import { buildLinkWith, getParameters, buildPeriodLink, getZoomTime } from "./address.js";
import { runQuery, getFreshness } from "./queries.js";
import { renderChart } from "./chart.js";
import { buildWorkloadLanes } from "./lanes.js";
import { renderBadge, renderToolbar, formatCount, renderDiff, formatDuration, renderIncident, formatBuild, formatTime, renderPlaceholder, renderMuted } from "./components.js";
import { renderReleaseTable } from "./releases.js";
import { renderComparison } from "./revision.js";
import { h } from "./vendor/preact.js";

/** @typedef {import("./types").Entry} Entry */

const MAX_ROWS = 200;
const SECTION_PAGE_SIZE = 30;
const MAX_RELEASES = 10;

/** @param {Extract<Entry, { type: "change" }>} change */
function renderChange({ fields, more_fields, object, manager, app, annotations }) {
  const origin = [more_fields && `and ${more_fields} more`, `${object.kind}/${object.name}`, manager && `by ${manager}`, app && `from ${app}`, formatBuild({ annotations })];
  return [renderDiff(fields), renderMuted(origin.filter(Boolean).join(", "))];
}

/** The time links to the rollouts of all workloads around it. @param {Entry} record */
function renderRecord(record) {
  const findingTone = record.type === "finding" && (record.event === "resolved" ? "ok" : record.finding.severity);
  const tone = findingTone || (record.type === "phase" && record.failed && "failed");
  const time = h("time", { dateTime: record.time }, record.time.slice(11, 23));
  return h(
    "tr",
    { key: record.seq, class: tone ? `toned ${tone}` : undefined },
    h("td", null, h("a", { href: buildPeriodLink(Date.parse(record.time)), title: `What else rolled out around ${formatTime(record.time)}`, tabIndex: -1 }, time)),
    h("td", { class: "soft" }, record.type),
    h("td", null, record.type === "change" ? renderChange(record) : record.summary, record.inferred && renderMuted(" (inferred)")),
  );
}

/** @param {import("./types").Section} section */
function renderAttempt({ attempt, records }) {
  const rows = records.slice(-MAX_ROWS).flatMap((record, index, shown) => {
    const [day, previousTime] = [record.time.slice(0, 10), shown[index - 1]?.time ?? attempt?.started_at];
    return [!previousTime?.startsWith(day) && h("tr", { key: day }, h("th", { colSpan: 3 }, day)), renderRecord(record)];
  });
  const started = Date.parse(attempt?.started_at ?? records[0]?.time ?? "");
  const elapsed = attempt?.ended_at && !attempt.preexisting && formatDuration(Date.parse(attempt.ended_at) - started);
  const waiting = attempt && attempt.waiting_seconds >= 1 && `${formatDuration(attempt.waiting_seconds * 1000)} of it waiting`;
  const details = attempt && [formatBuild(attempt), attempt.trigger !== "change" && attempt.what, `started ${formatTime(started)}`, elapsed && `took ${elapsed}`, waiting];
  return h(
    "section",
    { class: "card", key: attempt?.id ?? "" },
    renderToolbar(
      h("h2", null, attempt ? h("a", { href: buildLinkWith({ revision: attempt.revision, from: null, to: null }) }, `Revision ${attempt.revision}`) : "Earlier"),
      attempt && renderBadge(attempt.outcome ?? "rolling", attempt.outcome ?? "in progress"),
      renderMuted(details?.filter(Boolean).join(" · ")),
      h("a", { class: "end", href: buildPeriodLink(started) }, "What else rolled out?"),
    ),
    records.length > MAX_ROWS && h("p", { class: "soft" }, `${records.length - MAX_ROWS} earlier records are not listed; zoom in to see them.`),
    h("table", { class: "records" }, h("tbody", null, rows)),
    attempt && h("code", { class: "soft" }, `trace ${attempt.id}`),
  );
}

/** @param {import("./types").Timeline} timeline @param {import("./types").Row} workload */
function renderVerdict({ findings, now }, workload) {
  const open = findings.filter((finding) => !finding.resolved_at);
  if (open.length) return [renderIncident(open, Date.parse(now))];
  const since = workload.since && { unknown: `since ${formatTime(workload.since)}`, deleted: `at ${formatTime(workload.since)}` }[workload.verdict];
  const detail = [workload.hold, workload.step && `step ${workload.step}`, workload.summary, since].filter(Boolean).join(", ");
  const summary = getFreshness().stale ? [renderBadge("unknown", "unknown"), h("h2", null, `It was ${workload.verdict} at ${formatTime(now)}`)] : [renderBadge(workload.verdict, workload.verdict), h("h2", null, detail || "No open findings")];
  return [h("section", { class: `card verdict ${workload.verdict}` }, renderToolbar(summary)), renderIncident(findings.slice(0, 5), Date.parse(now))];
}

/** @param {string} name @param {string} text */
const renderToggle = (name, text) =>
  h("label", null, h("input", { type: "checkbox", checked: getParameters().has(name), onChange: () => location.assign(buildLinkWith({ [name]: getParameters().has(name) ? null : "1" })) }), ` ${text}`);

/** @param {string} namespace @param {string} name */
export function renderWorkload(namespace, name) {
  const [revision, from, to, cacheKey] = [getParameters().get("revision"), getZoomTime("from"), getZoomTime("to"), `${namespace} ${name}`];
  // A shared link to a moment or a revision must still work after later attempts.
  const { response: timeline, error } = runQuery("timeline", { name, namespace, all: Boolean(getParameters().has("all") || from || revision) }, cacheKey);
  const releases = runQuery("releases", { name, namespace, limit: MAX_RELEASES }, cacheKey).response?.releases ?? [];
  if (!timeline?.workload) return renderPlaceholder(error);
  const [row, now] = [timeline.workload, Date.parse(timeline.now)];
  const selectedSections = timeline.sections.filter((section) => !revision || section.attempt?.revision === revision);
  const next = revision && timeline.sections[timeline.sections.findLastIndex((section) => selectedSections.includes(section)) + 1];
  const start = from ?? Math.min(Date.parse(selectedSections[0]?.records[0]?.time ?? timeline.now), now - 1000);
  const end = to ?? (next && selectedSections.length ? Date.parse(next.records[0]?.time ?? timeline.now) : now);
  const routine = getParameters().has("routine");
  const isShown = (/** @type {Entry} */ record) => (routine || !record.routine) && Date.parse(record.time) >= start && Date.parse(record.time) <= end;
  const isInRange = (/** @type {import("./types").Attempt | null} */ attempt) => attempt && Date.parse(attempt.started_at) >= start && Date.parse(attempt.started_at) <= end;
  const sections = selectedSections.map(({ key, attempt, records }) => ({ key, attempt, records: records.filter(isShown) })).filter(({ attempt, records }) => records.length || isInRange(attempt));
  const shown = Number(getParameters().get("attempts")) || SECTION_PAGE_SIZE;
  const details = [`${row.kind} in ${row.namespace}`, row.strategy && `strategy ${row.strategy === "rolling" ? "RollingUpdate" : row.strategy}`, row.phase, row.serving_summary];
  const options = [(timeline.has_earlier || getParameters().has("all")) && renderToggle("all", "Earlier attempts"), renderToggle("routine", "Routine records"), h("a", { href: buildPeriodLink(start, end, 0) }, "All workloads then")];
  return [
    renderToolbar(h("h1", null, row.name), row.muted_until && renderBadge("on-hold", `muted until ${formatTime(row.muted_until)}`), row.mute_ignored && renderBadge("warning", "mute ignored"), renderMuted(details.filter(Boolean).join(" · "))),
    renderVerdict(timeline, row),
    revision && renderToolbar(h("h2", null, selectedSections.length ? `Only revision ${revision}` : `No revision ${revision} is on record`), h("a", { href: buildLinkWith({ revision: null, from: null, to: null }) }, "Every revision")),
    revision && selectedSections.length > 0 && renderComparison({ name, namespace }, revision),
    renderChart(buildWorkloadLanes(timeline, row, [start, end]), [start, end], { from: null, to: null, revision: null, all: "1" }, options),
    sections.slice(-shown).toReversed().map(renderAttempt),
    sections.length > shown && renderToolbar(renderMuted(`${formatCount(sections.length - shown, "earlier attempt")} not listed`), h("a", { class: "button", href: buildLinkWith({ attempts: shown + SECTION_PAGE_SIZE }) }, "Show more")),
    !revision && releases.length > 0 && h("section", { class: "card" }, h("h2", null, "Latest releases"), renderReleaseTable(releases)),
  ];
}
