// Histories as lanes of spans, for the chart.

import { buildLink, buildWorkloadPath } from "./address.js";
import { formatBuild } from "./components.js";

/** @typedef {import("./types").Entry} Entry */
/** @typedef {import("./types").Span} Span */
/** @typedef {import("./types").Lane} Lane */

/** @type {Record<string, string>} */
const PHASE_TONES = { Healthy: "ok", Complete: "ok", Succeeded: "ok", Initialized: "ok", Paused: "on-hold", Waiting: "on-hold", WaitingPromotion: "on-hold" };

/** @param {string | null | undefined} time @param {number} fallback */
const parseTimeOr = (time, fallback) => (time ? Date.parse(time) : fallback);

/** Each record's span lasts until the next record, or until the first of `ends` after it. @template {Entry} T
 * @param {T[]} records @param {number[]} ends @param {(record: T) => Omit<Span, "from" | "to">[]} describe @returns {Span[]} */
function buildSuccessiveSpans(records, ends, describe) {
  return records.flatMap((record, index) => {
    const from = Date.parse(record.time);
    const to = Math.min(parseTimeOr(records[index + 1]?.time, Infinity), ends.find((end) => end >= from) ?? from);
    return describe(record).map((span) => ({ from, to, ...span }));
  });
}

/** @param {Entry[]} records @param {number[]} ends @returns {Lane[]} */
function buildPodLanes(records, ends) {
  const counts = records.filter((record) => record.type === "replicas");
  const maximum = counts.flatMap((record) => record.revisions).reduce((maximum, count) => Math.max(maximum, count.pods), 1);
  const levels = buildSuccessiveSpans(counts, ends, (record) =>
    record.revisions.flatMap(({ revision, pods, ready }) => {
      const text = `${ready} of ${pods} ready`;
      return [{ lane: revision, tone: "plain", style: "faint", level: pods / maximum, text }, { lane: revision, tone: "ok", style: "level", level: ready / maximum, text }];
    }),
  );
  const faults = Map.groupBy(records.filter((record) => record.type === "pods"), (record) => `${record.revision} ${record.cause.reason}`);
  const failing = [...faults.values()].flatMap((items) =>
    buildSuccessiveSpans(items, ends, ({ revision, count, summary }) => (count ? [{ lane: revision, tone: "critical", style: "solid", level: 0.15, text: summary }] : [])),
  );
  return [...Map.groupBy([...levels, ...failing], (span) => span.lane)].map(([revision, spans]) => ({ name: `Pods of ${revision}`, spans }));
}

/** @param {import("./types").Attempt} attempt @param {number} now @returns {Span} */
const buildAttemptSpan = (attempt, now) => ({
  from: Date.parse(attempt.started_at),
  to: parseTimeOr(attempt.ended_at, now),
  tone: attempt.outcome ?? "rolling",
  text: [`revision ${attempt.revision}`, formatBuild(attempt), attempt.trigger !== "change" && attempt.what].filter(Boolean).join(", "),
});

/** The span starts at `since`, which is before the finding opened. @param {import("./types").Finding} finding @param {number} now @returns {Span} */
const buildFindingSpan = (finding, now) => ({ from: Date.parse(finding.since), to: parseTimeOr(finding.cleared_at ?? finding.resolved_at, now), tone: finding.severity, text: finding.cause.reason });

/** @param {Entry[]} records @param {number} now @returns {Lane} */
function buildGapLane(records, now) {
  const gaps = Map.groupBy(records.filter((record) => record.type === "gap"), (record) => record.since);
  return { name: "Gaps in the watch", spans: [...gaps].map(([since, parts]) => ({ from: Date.parse(since), to: parseTimeOr(parts.at(-1)?.until, now), tone: "plain", text: parts.at(-1)?.summary ?? "" })) };
}

/** Returns the lanes that have a span in `range`.
 * @param {import("./types").Timeline} timeline @param {import("./types").Row} workload @param {[number, number]} range @returns {Lane[]} */
export function buildWorkloadLanes({ sections, findings, now: timestamp }, workload, [from, to]) {
  const [now, records] = [Date.parse(timestamp), sections.flatMap((section) => section.records)];
  const items = records.filter((record) => record.workload?.kind === workload.kind);
  const deletions = items.filter((record) => record.type === "workload" && ["deleted", "unwatched"].includes(record.event));
  const ends = [...deletions.map((record) => Date.parse(record.time)), parseTimeOr(workload.verdict === "unknown" ? workload.since : null, now)];
  const weights = items.filter((record) => record.type === "weight");
  const fullWeight = weights.reduce((maximum, record) => Math.max(maximum, record.to), 100);
  /** @type {Lane[]} */
  const lanes = [
    { name: "Attempt", spans: sections.flatMap(({ attempt }) => (attempt ? [buildAttemptSpan(attempt, now)] : [])) },
    { name: "Phase", spans: buildSuccessiveSpans(items.filter((record) => record.type === "phase"), ends, ({ to, failed }) => [{ tone: failed ? "failed" : (PHASE_TONES[to] ?? "rolling"), text: to }]) },
    { name: "Step", spans: buildSuccessiveSpans(items.filter((record) => record.type === "step"), ends, ({ to, summary }) => (to ? [{ tone: "rolling", text: summary }] : [])) },
    { name: "Weight", spans: buildSuccessiveSpans(weights, ends, ({ to }) => (to ? [{ tone: "rolling", style: "level", level: to / fullWeight, text: `weight ${to}` }] : [])) },
    ...buildPodLanes(items, ends),
    ...[...Map.groupBy(findings, (finding) => finding.kind)].map(([name, kindFindings]) => ({ name, spans: kindFindings.map((finding) => buildFindingSpan(finding, now)) })),
    buildGapLane(records, now),
  ];
  return lanes.filter((lane) => lane.spans.some((span) => span.to >= from && span.from <= to && span.level !== 0));
}

/** A lane for each workload: its attempts, with its findings beneath them. @param {import("./types").Timeline} timeline @returns {Lane[]} */
export function buildPeriodLanes({ sections, now: timestamp }) {
  const now = Date.parse(timestamp);
  const lanes = [...Map.groupBy(sections, ({ key }) => (key ? buildWorkloadPath(key.namespace, key.workload) : ""))].map(([path, items]) => {
    const findings = items.flatMap((section) => section.records).filter((record) => record.type === "finding").map((record) => record.finding);
    const latest = new Map(findings.map((finding) => [`${finding.kind} ${finding.opened_at}`, finding]));
    const attempts = items.flatMap(({ attempt }) => (attempt ? [{ ...buildAttemptSpan(attempt, now), href: buildLink(path, { revision: attempt.revision }) }] : []));
    const findingSpans = [...latest.values()].map((finding) => ({ ...buildFindingSpan(finding, now), style: "solid", level: 0.15, text: `${finding.kind}: ${finding.summary}` }));
    const key = items[0]?.key;
    return { name: key?.workload.name ?? "The cluster", detail: key ? `${key.namespace}, ${key.workload.kind}` : undefined, href: path, spans: [...attempts, ...findingSpans] };
  });
  return [...lanes, buildGapLane(sections.flatMap((section) => section.records), now)].filter((lane) => lane.spans.length);
}
