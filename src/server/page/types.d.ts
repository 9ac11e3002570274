// The parts of the query API that the page reads, and the chart's input.

export interface QueryResponse { now: string; source: string; notes: string[]; suggestions?: Step[]; blind_since: string | null }
export interface Cause { reason: string; detail: string }
export interface Build { images?: string[]; annotations?: Record<string, string> }
export interface Step { text: string; command: string | null; changes: boolean }
export interface Field { field: string; edit: string; from?: string; to?: string }
interface Key { namespace: string; workload: { kind: string; name: string } }

export interface Row extends Build {
  namespace: string; kind: string; name: string; strategy: string;
  phase: string | null; verdict: string; severity: string | null; summary: string | null; findings: number;
  users_affected: boolean; impact?: string; preexisting: boolean; muted: boolean; muted_until?: string; mute_ignored?: boolean;
  live: (Build & { revision: string; wanted: boolean })[]; revision: string | null; step: string | null; hold: string | null;
  serving: number; wanted: number; serving_summary: string; since: string | null;
}

export interface Finding extends Build {
  kind: string; severity: string; subject: string; revision: string | null; part_of?: string; preexisting: boolean;
  since: string; opened_at: string; cleared_at?: string; resolved_at: string | null;
  summary: string; cause: Cause; blame: string; users_affected: boolean; impact: string; next_step: string; steps: Step[];
}

export interface Attempt extends Build {
  id: string; revision: string; trigger: string; what?: string; preexisting?: boolean;
  started_at: string; ended_at?: string; outcome?: string; waiting_seconds: number;
}

export interface Release extends Key, Build {
  revision: string; started_at: string; rolled_out_at?: string; result: string; manager?: string;
  failure?: { reason: string; since: string; recovered_at: string | null };
}

export interface RevisionSummary extends Build {
  revision: string; started_at: string; result: string | null; fault: Cause | null; analysis: Record<string, string>;
  startup_seconds: number | null; restarts: number | null; oom_kills: number | null;
}

export type Entry = { seq: number; time: string; summary: string; routine?: boolean; inferred?: boolean; workload?: { kind: string } } & (
  | { type: "phase"; to: string; failed?: boolean }
  | { type: "step"; to: object | null }
  | { type: "weight"; to: number }
  | { type: "replicas"; revisions: { revision: string; pods: number; ready: number }[] }
  | { type: "pods"; revision: string; count: number; cause: Cause }
  | { type: "gap"; since: string; until: string | null }
  | { type: "finding"; event: string; finding: Finding }
  | { type: "workload"; event: string }
  | ({ type: "change"; fields: Field[]; more_fields?: number; object: Key["workload"]; manager?: string; app?: string } & Build)
  | { type: "attempt" | "condition" | "event" | "request" | "hold" }
);

export interface Section { key: Key | null; attempt: Attempt | null; records: Entry[] }
export interface Timeline extends QueryResponse { workload: Row | null; findings: Finding[]; sections: Section[]; has_earlier: boolean }

export interface Fleet extends QueryResponse {
  workloads: Row[]; cluster_findings: Finding[];
  counts: Record<"all" | "users_affected" | "troubled" | "unhealthy" | "unknown" | "found", number>;
}

export interface Report extends QueryResponse {
  releases: number; good: number; failed: number; unrecovered: number;
  change_failure_rate: number | null; median_recovery_seconds: number | null; median_duration_seconds: number | null;
}

export interface Responses {
  workloads: Fleet; timeline: Timeline; report: Report;
  releases: QueryResponse & { releases: Release[] };
  diff: QueryResponse & { from: RevisionSummary; to: RevisionSummary; changes: Field[] };
}

/** A stretch of time. With a `level`, from 0 to 1, it is drawn as an area of that height. */
export interface Span { from: number; to: number; tone: string; text: string; level?: number; style?: string; lane?: string; href?: string }
export interface Lane { name: string; detail?: string; href?: string; spans: Span[] }
