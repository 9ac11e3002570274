// What the dashboards have in common: variables, links, the annotation, and panels with their defaults.

import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as statetimeline from "@grafana/grafana-foundation-sdk/statetimeline";
import * as table from "@grafana/grafana-foundation-sdk/table";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

const datasource = { type: "prometheus", uid: "${datasource}" };
export const IDENTITY = "cluster, namespace, workload_kind, workload";

/** Selectors for a metric, each narrowed by one more of the variables. */
const buildSelector = (scope: string) => (metric: string, ...more: string[]) => `rollout_audit_${metric}{${[scope, ...more].join(", ")}}`;
export const inCluster = buildSelector('cluster=~"$cluster"');
export const inNamespace = buildSelector('cluster=~"$cluster", namespace=~"$namespace"');
export const ofWorkload = buildSelector('cluster=~"$cluster", namespace=~"$namespace", workload=~"$workload"');

export function buildVariable(name: string, series: string, isMultiValue = true) {
  const query = `label_values(${series}, ${name})`;
  const builder = new dashboard.QueryVariableBuilder(name)
    .datasource(datasource)
    .query(query)
    .definition(query)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.AlphabeticalAsc);
  // ".*" also matches series that lack the label, as all do without --cluster-name.
  return isMultiValue ? builder.multi(true).includeAll(true).allValue(".*").current({ text: "All", value: "$__all", selected: true }) : builder;
}

/** The value is the attempt's start, so the annotation is placed at that time instead of the scrape time. */
export function buildRolloutAnnotation(series: typeof inCluster) {
  const started = series("attempt_start_timestamp_seconds");
  return new dashboard.AnnotationQueryBuilder()
    .name("Rollouts")
    .datasource(datasource)
    .enable(true)
    .iconColor("blue")
    .expr(`max by (${IDENTITY}) (${started} > time() - 300) * 1000`)
    .step("60s")
    .useValueForTime(true)
    .titleFormat("Rollout of {{namespace}}/{{workload}}")
    .tagKeys("namespace,workload");
}

export function buildDashboard(uid: string, title: string, description: string, from: string) {
  return new dashboard.DashboardBuilder(`Rollout audit / ${title}`)
    .uid(`rollout-audit-${uid}`)
    .description(description)
    .tags(["rollout-audit"])
    .time({ from, to: "now" })
    .refresh("30s")
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .link(new dashboard.DashboardLinkBuilder("Rollout audit").type(dashboard.DashboardLinkType.Dashboards).tags(["rollout-audit"]).includeVars(true).keepTime(true))
    .withVariable(new dashboard.DatasourceVariableBuilder("datasource").type("prometheus"))
    .withVariable(buildVariable("cluster", "rollout_audit_build_info"));
}

type Query = [expr: string, legend: string];
const refId = (index: number) => String.fromCharCode(65 + index);
const buildRangeQueries = (queries: Query[]) => queries.map(([expr, legend], index) => new prometheus.DataqueryBuilder().refId(refId(index)).expr(expr).legendFormat(legend).range());

/** Green at zero and `color` above it; without `color`, the number is neither good nor bad. */
export function buildStatPanel(title: string, description: string, expr: string, unit = "short", color?: string) {
  const steps = color ? [{ value: null, color: "green" }, { value: 0.001, color: color }] : [{ value: null, color: "text" }];
  return new stat.PanelBuilder()
    .title(title)
    .description(description)
    .datasource(datasource)
    .withTarget(new prometheus.DataqueryBuilder().refId("A").expr(expr).instant())
    .unit(unit)
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps))
    .span(4)
    .height(4);
}

export function buildTimeSeriesPanel(title: string, description: string, unit: string, ...queries: Query[]) {
  return new timeseries.PanelBuilder()
    .title(title)
    .description(description)
    .datasource(datasource)
    .targets(buildRangeQueries(queries))
    .unit(unit)
    .min(0)
    .fillOpacity(10)
    .lineInterpolation(common.LineInterpolation.StepAfter)
    .legend(new common.VizLegendOptionsBuilder().showLegend(true).placement(common.LegendPlacement.Bottom).displayMode(common.LegendDisplayMode.List))
    .span(8)
    .height(8);
}

/** One row per series, coloured by the first pattern that its name matches. */
export function buildStateTimelinePanel(title: string, description: string, query: Query, colors: Record<string, string>) {
  const fixed = (fixedColor: string) => ({ mode: dashboard.FieldColorModeId.Fixed, fixedColor });
  const panel = new statetimeline.PanelBuilder()
    .title(title)
    .description(description)
    .datasource(datasource)
    .targets(buildRangeQueries([query]))
    .unit("none")
    .colorScheme(new dashboard.FieldColorBuilder().mode(dashboard.FieldColorModeId.Fixed).fixedColor("blue"))
    .showValue(common.VisibilityMode.Never)
    .mergeValues(true)
    .legend(new common.VizLegendOptionsBuilder().showLegend(false))
    .span(24)
    .height(6);
  return Object.entries(colors).reduce((built, [pattern, color]) => built.overrideByRegexp(pattern, [{ id: "color", value: fixed(color) }]), panel);
}

/** One column per query, joined on their labels. A workload's name links to its dashboard. */
export function buildTablePanel(title: string, description: string, empty: string, columns: [name: string, expr: string, unit: string][]) {
  const field = (index: number) => (columns.length > 1 ? `Value #${refId(index)}` : "Value");
  const url = "/d/rollout-audit-workload?${datasource:queryparam}&${cluster:queryparam}&var-namespace=${__data.fields.namespace}&var-workload=${__data.fields.workload}&${__url_time_range}";
  const panel = new table.PanelBuilder()
    .title(title)
    .description(description)
    .datasource(datasource)
    .targets(columns.map(([, expr], index) => new prometheus.DataqueryBuilder().refId(refId(index)).expr(expr).instant().format(prometheus.PromQueryFormat.Table)))
    .withTransformation({ id: "merge", options: {} })
    .withTransformation({ id: "organize", options: { excludeByName: { Time: true }, renameByName: Object.fromEntries(columns.map(([name], index) => [field(index), name])) } })
    .unit("short")
    .noValue(empty)
    .overrideByName("workload", [{ id: "links", value: [{ title: "Open this workload", url }] }])
    .span(24)
    .height(8);
  return columns.reduce((built, [name, , unit]) => built.overrideByName(name, [{ id: "unit", value: unit }]), panel);
}
