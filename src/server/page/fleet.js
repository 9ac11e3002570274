// Every workload, with those whose users are affected first. The daemon searches and pages, since there may be 15,000.

import { buildLinkWith, getParameters, buildWorkloadPath } from "./address.js";
import { runQuery, getFreshness } from "./queries.js";
import { renderBadge, renderToolbar, formatCount, formatDuration, renderIncident, formatBuild, renderPlaceholder, renderSearchBox, renderMuted, renderTable } from "./components.js";
import { h } from "./vendor/preact.js";

const PAGE_SIZE = 100;
const COLUMNS = ["Workload", "Verdict", "For", "Phase", "Release", "Serving", "Detail"];

/** The search for which Enter was pressed, until its response arrives. @type {string | undefined} */
let submittedSearch;

/** @param {import("./types").Build & { revision: string }} build @param {string} suffix */
const renderRelease = (build, suffix) => h("div", null, `${build.revision} `, renderMuted(formatBuild(build)), suffix);

/** @param {import("./types").Row} row @param {number} now @param {boolean} isStale */
function buildRow(row, now, isStale) {
  const href = buildWorkloadPath(row.namespace, row);
  const labels = [row.findings > 1 && `+${row.findings - 1}`, row.preexisting && "preexisting", row.muted && "muted", row.mute_ignored && "mute ignored"];
  const verdict = [isStale && "was", row.verdict, ...labels].filter(Boolean).join(" ");
  const cells = [
    [h("a", { href }, row.name), h("div", { class: "soft" }, `${row.kind} in ${row.namespace}`)],
    renderToolbar(row.users_affected && renderBadge("hurt", "users affected"), renderBadge(row.severity ?? row.verdict, verdict)),
    row.since && formatDuration(now - Date.parse(row.since)),
    row.phase,
    row.revision && [row.live.filter((live) => !live.wanted).map((live) => renderRelease(live, " → ")), renderRelease({ ...row, revision: row.revision }, "")],
    row.serving_summary && `${row.serving}/${row.wanted}`,
    row.impact ?? row.summary ?? row.hold ?? row.step,
  ];
  return { key: href, cells };
}

/** Reports no problems only if the data is current and every workload is healthy. @param {import("./types").Fleet} fleet */
function formatHeadline({ counts, cluster_findings, blind_since }) {
  const total = formatCount(counts.all, "workload");
  const clusterFindingKinds = cluster_findings.filter((finding) => finding.severity !== "info" && !finding.cleared_at).map((finding) => finding.kind);
  const problems = [
    getFreshness().stale ? "out of date" : blind_since && "the cluster cannot be seen",
    counts.users_affected && `users of ${formatCount(counts.users_affected, "workload")} are affected`,
    counts.troubled && `${counts.troubled.toLocaleString("en")} of ${total} need${counts.troubled === 1 ? "s" : ""} attention`,
    clusterFindingKinds.length && `the cluster has ${[...new Set(clusterFindingKinds)].join(" and ")}`,
    counts.unhealthy && `${counts.unhealthy.toLocaleString("en")} unhealthy`,
    counts.unknown && `${counts.unknown.toLocaleString("en")} unknown`,
  ].filter(Boolean);
  const text = problems.join("; ") || (counts.all ? `${total}, none in trouble` : "no workloads");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function renderFleet() {
  const [text, page] = [getParameters().get("q") ?? "", Math.max(Math.trunc(Number(getParameters().get("page"))) || 0, 0)];
  const { response, error, isCurrent } = runQuery("workloads", { search: text, offset: page * PAGE_SIZE, limit: PAGE_SIZE });
  if (!response) return renderPlaceholder(error);
  const [now, first, matchCount] = [Date.parse(response.now), response.workloads[0], response.counts.found];
  if (isCurrent && submittedSearch !== undefined) {
    if (submittedSearch === text && first) location.assign(buildWorkloadPath(first.namespace, first));
    submittedSearch = undefined;
  }
  const submitSearch = () => {
    submittedSearch = getParameters().get("q") ?? "";
    dispatchEvent(new Event("hashchange"));
  };
  const isStale = Boolean(getFreshness().stale);
  return [
    renderToolbar(h("h1", null, formatHeadline(response)), renderSearchBox("Filter by name, verdict, image or commit  ( / )", submitSearch)),
    response.cluster_findings.map((finding) => renderIncident([finding], now)),
    h("section", { class: "card" }, first ? renderTable(COLUMNS, response.workloads.map((row) => buildRow(row, now, isStale))) : "No workload matches."),
    (matchCount > PAGE_SIZE || page > 0) &&
      renderToolbar(
        page > 0 && h("a", { class: "button", href: buildLinkWith({ page: page - 1 }) }, "Previous"),
        renderMuted(`${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + response.workloads.length} of ${matchCount.toLocaleString("en")}`),
        (page + 1) * PAGE_SIZE < matchCount && h("a", { class: "button", href: buildLinkWith({ page: page + 1 }) }, "Next"),
      ),
  ];
}
