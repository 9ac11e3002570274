// Writes the dashboards beside this file. With --check, fails if they are out of date instead.

import { readFileSync, writeFileSync } from "node:fs";
import { RowBuilder, TextBoxVariableBuilder } from "@grafana/grafana-foundation-sdk/dashboard";
import { IDENTITY, buildDashboard, buildStatPanel, buildTimeSeriesPanel, inCluster, inNamespace, buildTablePanel, ofWorkload, buildRolloutAnnotation, buildStateTimelinePanel, buildVariable } from "./components.ts";

/** Each replica's pods add up, and the replicas all count the same things. */
const buildIncrease = (series: string, range: string) => `max without (daemon_replica) (sum without (instance, pod) (increase(${series}[${range}])))`;
const deduplicateReplicas = (series: string) => `max without (daemon_replica, instance, pod) (${series})`;
const buildTotal = (counter: string, by = "") => `sum by (${by}) (${buildIncrease(inNamespace(counter), "$__range")})`;
const buildFailureRate = (by = "") => `${buildTotal("releases_failed_total", by)} / clamp_min(${buildTotal("releases_total", by)}, 1)`;
const buildMean = (histogram: string, by = "") => {
  const sum = (part: string) => `sum by (${by}) (${buildIncrease(inCluster(`${histogram}_${part}`), "$__range")})`;
  return `${sum("sum")} / clamp_min(${sum("count")}, 1)`;
};
const countOpenFindings = (severity: string) => `sum(${deduplicateReplicas(inNamespace("findings_open", `severity="${severity}"`))}) or 0 * max(${inCluster("ready")})`;
const filterInProgress = (expr: string) => `max by (${IDENTITY}) (${expr}) and on (${IDENTITY}) (${inNamespace("attempt_in_progress")} == 1)`;

const fleet = buildDashboard("fleet", "Fleet", "What needs attention now, what is rolling out, and how delivery is going.", "now-24h")
  .withVariable(buildVariable("namespace", inCluster("workload_info")))
  .withVariable(new TextBoxVariableBuilder("by").label("Delivery by").description("A label that the config carries, such as team; or cluster.").defaultValue("team").current({ text: "team", value: "team", selected: true }))
  .annotation(buildRolloutAnnotation(inNamespace).enable(false))
  .withPanel(buildStatPanel("Critical", "Open findings where users are affected.", countOpenFindings("critical"), "short", "red"))
  .withPanel(buildStatPanel("Warnings", "Open findings that need a look.", countOpenFindings("warning"), "short", "orange"))
  .withPanel(buildStatPanel("Rolling out", "Workloads with an attempt under way.", `sum(${deduplicateReplicas(inNamespace("attempt_in_progress"))})`))
  .withPanel(buildStatPanel("Releases", "Releases that turned good or failed in this period. A restart, a retry or a rollback is none.", `round(${buildTotal("releases_total")})`))
  .withPanel(buildStatPanel("Change failure rate", "Failed releases, out of the failed and the good ones. A release that is rolled back, or crashes within 30 minutes, has failed.", buildFailureRate(), "percentunit"))
  .withPanel(buildStatPanel("Blind for", "How long a watch has been down on every replica. While it is above zero, this page may be out of date.", `max(min by (cluster, job) (${inCluster("blind_seconds")}))`, "s", "red"))
  .withPanel(
    buildTablePanel("Needs attention now", "Every open finding. For the next step, run rollout-audit timeline WORKLOAD.", "-", [
      ["open", `sum by (${IDENTITY}, finding, severity, cause, alerting) (${deduplicateReplicas(inNamespace("findings_open"))})`, "short"],
    ]),
  )
  .withPanel(
    buildTablePanel("Rollouts in flight", "Attempts that have not ended.", "-", [
      ["running for", filterInProgress(`time() - ${inNamespace("attempt_start_timestamp_seconds")}`), "s"],
      ["step", filterInProgress(inNamespace("workload_step")), "short"],
      ["weight", filterInProgress(inNamespace("workload_weight")), "percent"],
      ["serving", filterInProgress(inNamespace("workload_serving_pods")), "short"],
      ["wanted", filterInProgress(inNamespace("workload_wanted_pods")), "short"],
    ]),
  )
  .withRow(new RowBuilder("Delivery"))
  .withPanel(
    buildTablePanel("Delivery by $by", "Over the selected period. The mean times cover the whole cluster, whichever namespaces are selected.", "-", [
      ["releases per day", `${buildTotal("releases_total", "$by")} * 86400 / $__range_s`, "short"],
      ["change failure rate", buildFailureRate("$by"), "percentunit"],
      ["time working", buildMean("attempt_working_seconds", "$by"), "s"],
      ["time waiting", buildMean("attempt_waiting_seconds", "$by"), "s"],
      ["time to recover", buildMean("recovery_seconds", "$by"), "s"],
    ]),
  )
  .withPanel(buildTimeSeriesPanel("Releases per hour", "Those that turned good or failed, and those that failed.", "short",
    [`sum(${buildIncrease(inNamespace("releases_total"), "1h")})`, "all"],
    [`sum(${buildIncrease(inNamespace("releases_failed_total"), "1h")})`, "failed"]).span(12))
  .withPanel(buildTimeSeriesPanel("Open findings", "By kind.", "short", [`sum by (finding) (${deduplicateReplicas(inNamespace("findings_open"))})`, "{{finding}}"]).span(12));

const buildGauge = (metric: string) => `max(${ofWorkload(metric)})`;
const workload = buildDashboard("workload", "Workload", "One workload: its phases, findings, weight and pods.", "now-3h")
  .withVariable(buildVariable("namespace", inCluster("workload_info"), false))
  .withVariable(buildVariable("workload", inNamespace("workload_info"), false))
  .annotation(buildRolloutAnnotation(ofWorkload))
  .withPanel(buildStatPanel("Open findings", "For the cause and the next step, run rollout-audit timeline WORKLOAD.", `sum(${deduplicateReplicas(ofWorkload("findings_open"))}) or 0 * ${buildGauge("workload_info")}`, "short", "orange").span(6))
  .withPanel(buildStatPanel("In this phase for", "Since the controller last changed the phase.", `time() - ${buildGauge("workload_phase_start_timestamp_seconds")}`, "s").span(6))
  .withPanel(buildStatPanel("Serving", "Ready pods where traffic goes, out of those wanted.", `${buildGauge("workload_serving_pods")} / clamp_min(${buildGauge("workload_wanted_pods")}, 1)`, "percentunit").span(6))
  .withPanel(buildStatPanel("Latest attempt began", "When the latest rollout started.", `${buildGauge("attempt_start_timestamp_seconds")} * 1000`, "dateTimeFromNow").span(6))
  .withPanel(buildStateTimelinePanel("Release", "The revision, images and commit of the latest attempt.", [`max by (revision, image, commit) (${ofWorkload("workload_release_info")})`, "{{revision}}: {{image}} {{commit}}"], {}))
  .withPanel(
    buildStateTimelinePanel("Phase", "What the controller reports. Flips between two scrapes show under Phase changes.", [`max by (phase) (${ofWorkload("workload_phase")})`, "{{phase}}"], {
      "/^(Healthy|Complete|Succeeded|Initialized)$/": "green",
      "/^(Paused|Waiting.*)$/": "purple",
      "/^(Degraded|Failed)$/": "red",
    }),
  )
  .withPanel(
    buildStateTimelinePanel("Findings", "What rollout-audit found, with the cause.", [`max by (finding, severity, cause) (${ofWorkload("findings_open")})`, "{{severity}} {{finding}}: {{cause}}"], {
      "/^critical .*/": "red",
      "/^warning .*/": "orange",
    }).noValue("None in this period"),
  )
  .withPanel(buildTimeSeriesPanel("Pods", "Ready pods where traffic goes, and how many there should be.", "short", [buildGauge("workload_serving_pods"), "serving"], [buildGauge("workload_wanted_pods"), "wanted"]).span(12))
  .withPanel(buildTimeSeriesPanel("Weight", "The canary's share of traffic.", "percent", [buildGauge("workload_weight"), "weight"]).noValue("This strategy has no weight").span(12))
  .withPanel(buildTimeSeriesPanel("Step", "The step that is running, from 1.", "short", [buildGauge("workload_step"), "step"]).noValue("No steps in this period").span(12))
  .withPanel(buildTimeSeriesPanel("Phase changes", "All of them, however brief.", "short", [`round(sum(${buildIncrease(ofWorkload("workload_transitions_total"), "$__rate_interval")}))`, "changes"]).span(12));

const buildRate = (metric: string, by = "") => `sum by (${by}) (rate(${inCluster(metric)}[$__rate_interval]))`;
const joinWithCluster = (expr: string) => `${expr} * on (job, instance) group_left (cluster) ${inCluster("build_info")}`;
const health = buildDashboard("health", "Daemon", "Whether rollout-audit sees everything, saves it and delivers it.", "now-6h")
  .withPanel(buildStatPanel("Not ready", "Daemons whose first lists are not complete.", `sum(1 - ${inCluster("ready")})`, "short", "red"))
  .withPanel(buildStatPanel("Blind for", "How long a watch has been down.", `max(${inCluster("blind_seconds")})`, "s", "red"))
  .withPanel(buildStatPanel("Forbidden watches", "Kinds that RBAC does not let it read.", `sum(${inCluster("watches", 'state="forbidden"')})`, "short", "orange"))
  .withPanel(buildStatPanel("Store failing", "Daemons that cannot write their history.", `sum(${inCluster("store_failing")})`, "short", "red"))
  .withPanel(buildStatPanel("Records lost", "To damage or a full disk, or left out of a hot loop.", `sum(${inCluster("store_lost_records_total")} + ${inCluster("records_omitted_total")})`, "short", "orange"))
  .withPanel(buildStatPanel("Undecodable objects", "Objects that it could not read.", `sum(${inCluster("undecodable_objects_total")})`, "short", "orange"))
  .withPanel(buildTimeSeriesPanel("Watches", "By state.", "short", [`sum by (state) (${inCluster("watches")})`, "{{state}}"]))
  .withPanel(buildTimeSeriesPanel("Objects received", "From lists and watches.", "ops", [buildRate("watch_events_total", "resource"), "{{resource}}"]))
  .withPanel(buildTimeSeriesPanel("Gaps per hour", "Spells that the history does not cover.", "short", [`sum by (reason) (increase(${inCluster("gaps_total")}[1h]))`, "{{reason}}"]))
  .withPanel(buildTimeSeriesPanel("Store size", "On disk.", "bytes", [inCluster("store_bytes"), "{{cluster}} {{instance}}"]))
  .withPanel(buildTimeSeriesPanel("Commit lag", "From a record being made to its being on disk.", "s", [inCluster("store_lag_seconds"), "{{cluster}} {{instance}}"]))
  .withPanel(buildTimeSeriesPanel("Exports", "What waits to be delivered, and what was dropped in the last hour.", "short",
    [`sum by (destination) (${inCluster("export_backlog")})`, "{{destination}} waiting"],
    [`sum by (destination) (increase(${inCluster("export_dropped_total")}[1h]))`, "{{destination}} dropped"]).noValue("No export is configured"))
  .withPanel(buildTimeSeriesPanel("Memory", "Resident.", "bytes", [joinWithCluster("process_resident_memory_bytes"), "{{cluster}} {{instance}}"]))
  .withPanel(buildTimeSeriesPanel("CPU", "Of one core.", "percentunit", [joinWithCluster("rate(process_cpu_seconds_total[$__rate_interval])"), "{{cluster}} {{instance}}"]))
  .withPanel(buildTimeSeriesPanel("Indexes", "Entries in memory. They follow the size of the cluster, not time.", "short", [`sum by (index) (${inCluster("index_entries")})`, "{{index}}"]));

for (const [name, builder] of Object.entries({ fleet, workload, health })) {
  const [file, json] = [new URL(`${name}.json`, import.meta.url), `${JSON.stringify(builder.build(), null, 2)}\n`];
  if (!process.argv.includes("--check")) writeFileSync(file, json);
  else if (readFileSync(file, "utf8") !== json) throw new Error(`${name}.json is out of date; run: npm run dashboards`);
}
