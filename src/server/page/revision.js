// One revision beside the last good release: what changed, and how its pods behave.

import { runQuery } from "./queries.js";
import { formatCount, renderDiff, formatDuration, formatBuild, formatTime, renderMuted } from "./components.js";
import { h } from "./vendor/preact.js";

/** @typedef {import("./types").RevisionSummary} RevisionSummary */

/** @param {{ name: string, namespace: string }} workload @param {string} revision */
export function renderComparison(workload, revision) {
  const { response, error } = runQuery("diff", { ...workload, revision }, `${workload.namespace} ${workload.name} ${revision}`);
  if (!response) return error && h("section", { class: "card" }, renderMuted(`No comparison: ${error.split(";")[0]}.`));
  const revisions = [response.from, response.to];
  const metrics = new Set(revisions.flatMap((summary) => Object.keys(summary.analysis)));
  /** @type {[string, (side: RevisionSummary) => string | number | null | undefined][]} */
  const rows = [
    ["Release", formatBuild],
    ["Started", (summary) => formatTime(summary.started_at)],
    ["Result", (summary) => summary.result],
    ["Start-up", (summary) => (summary.startup_seconds === null ? null : formatDuration(summary.startup_seconds * 1000))],
    ["Restarts", (summary) => summary.restarts],
    ["OOM kills", (summary) => summary.oom_kills],
    ["Fault", (summary) => summary.fault && `${summary.fault.reason}: ${summary.fault.detail}`],
  ];
  for (const metric of metrics) rows.push([`Metric ${metric}`, (summary) => summary.analysis[metric]]);
  const populatedRows = rows.map(([name, value]) => ({ name, values: revisions.map(value) })).filter(({ values }) => values.some((value) => (value ?? null) !== null));
  return h(
    "section",
    { class: "card" },
    h("h2", null, `${formatCount(response.changes.length, "change")} since revision ${response.from.revision}, the last good release`),
    renderDiff(response.changes),
    h(
      "table",
      { class: "sides" },
      h("thead", null, h("tr", null, h("td", null), revisions.map((summary) => h("th", { scope: "col" }, `Revision ${summary.revision}`)))),
      h("tbody", null, populatedRows.map(({ name, values }) => h("tr", null, h("th", { scope: "row" }, name), values.map((value) => h("td", null, value ?? "–"))))),
    ),
  );
}
