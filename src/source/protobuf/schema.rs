//! The numbers of the fields that `related::pod` reads, from Kubernetes' `generated.proto` files.

use FieldType::*;

pub type Schema = &'static [(u32, &'static str, FieldType)];

pub enum FieldType {
    Text,
    Number,
    Bool,
    Time,
    Quantity,
    IntOrString,
    Message(Schema),
    /// Its fields belong to its parent in JSON.
    Inline(Schema),
    Repeated(&'static FieldType),
    Map(&'static FieldType),
}

pub const STATUS: Schema = &[(2, "status", Text), (3, "message", Text), (4, "reason", Text), (6, "code", Number)];

pub const POD: Schema =
    &[(1, "metadata", Message(META)), (2, "spec", Message(SPEC)), (3, "status", Message(POD_STATUS))];

const META: Schema = &[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (7, "generation", Number),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", Map(&Text)),
    (12, "annotations", Map(&Text)),
    (13, "ownerReferences", Repeated(&Message(OWNER))),
    (14, "finalizers", Repeated(&Text)),
];

const OWNER: Schema = &[(1, "kind", Text), (3, "name", Text), (5, "apiVersion", Text), (6, "controller", Bool)];

const SPEC: Schema = &[
    (2, "containers", Repeated(&Message(CONTAINER))),
    (10, "nodeName", Text),
    (20, "initContainers", Repeated(&Message(CONTAINER))),
    (28, "readinessGates", Repeated(&Message(&[(1, "conditionType", Text)]))),
];

const CONTAINER: Schema = &[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", Repeated(&Message(&[(1, "name", Text), (3, "containerPort", Number)]))),
    (8, "resources", Message(&[(1, "limits", Map(&Quantity)), (2, "requests", Map(&Quantity))])),
    (10, "livenessProbe", Message(PROBE)),
    (11, "readinessProbe", Message(PROBE)),
    (22, "startupProbe", Message(PROBE)),
];

const PROBE: Schema = &[
    (1, "", Inline(PROBE_HANDLER)),
    (2, "initialDelaySeconds", Number),
    (3, "timeoutSeconds", Number),
    (4, "periodSeconds", Number),
    (6, "failureThreshold", Number),
];

const PROBE_HANDLER: Schema = &[
    (1, "exec", Message(&[])),
    (2, "httpGet", Message(&[(1, "path", Text), (2, "port", IntOrString)])),
    (3, "tcpSocket", Message(&[(1, "port", IntOrString)])),
    (4, "grpc", Message(&[(1, "port", Number)])),
];

const POD_STATUS: Schema = &[
    (1, "phase", Text),
    (2, "conditions", Repeated(&Message(CONDITION))),
    (3, "message", Text),
    (4, "reason", Text),
    (8, "containerStatuses", Repeated(&Message(CONTAINER_STATUS))),
    (10, "initContainerStatuses", Repeated(&Message(CONTAINER_STATUS))),
];

const CONDITION: Schema = &[
    (1, "type", Text),
    (2, "status", Text),
    (4, "lastTransitionTime", Time),
    (5, "reason", Text),
    (6, "message", Text),
];

const CONTAINER_STATUS: Schema = &[
    (1, "name", Text),
    (2, "state", Message(STATE)),
    (3, "lastState", Message(STATE)),
    (4, "ready", Bool),
    (5, "restartCount", Number),
    (6, "image", Text),
];

const STATE: Schema = &[
    (1, "waiting", Message(&[(1, "reason", Text), (2, "message", Text)])),
    (2, "running", Message(&[(1, "startedAt", Time)])),
    (3, "terminated", Message(TERMINATED)),
];

const TERMINATED: Schema =
    &[(1, "exitCode", Number), (3, "reason", Text), (5, "startedAt", Time), (6, "finishedAt", Time)];
