//! Which values a pod template diff shows, and which it redacts.

use crate::support::SECRET;
use rollout_audit::kubernetes::decoding::PodTemplate;
use serde_json::{Value, json};

fn decode_template(template: &Value) -> PodTemplate {
    serde_json::from_str(&template.to_string()).unwrap()
}

fn list_changes(before: &Value, after: &Value) -> Vec<String> {
    decode_template(after).fields.diff_from(&decode_template(before).fields).iter().map(ToString::to_string).collect()
}

#[test]
fn defaults_and_equivalent_quantities_are_not_changes() {
    let written = json!({"metadata": {"labels": {"app": "web"}}, "spec": {
        "serviceAccountName": "web",
        "volumes": [{"name": "settings", "configMap": {"name": "web"}}, {"name": "logs", "hostPath": {"path": "/logs"}}],
        "containers": [{
            "name": "app", "image": "web:1", "ports": [{"containerPort": 80}],
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "EMPTY", "value": ""}],
            "volumeMounts": [{"name": "logs", "mountPath": "/logs", "readOnly": false}],
            "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "readinessProbe": {"httpGet": {"port": 80}},
        }],
    }});
    let stored = json!({"metadata": {"labels": {"app": "web"}, "creationTimestamp": null}, "spec": {
        "serviceAccountName": "web", "serviceAccount": "web", "dnsPolicy": "ClusterFirst", "restartPolicy": "Always",
        "schedulerName": "default-scheduler", "securityContext": {}, "terminationGracePeriodSeconds": 30,
        "volumes": [
            {"name": "settings", "configMap": {"name": "web", "defaultMode": 420}},
            {"name": "logs", "hostPath": {"path": "/logs", "type": ""}},
        ],
        "containers": [{
            "name": "app", "image": "web:1", "imagePullPolicy": "IfNotPresent", "ports": [{"containerPort": 80, "protocol": "TCP"}],
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}, {"name": "EMPTY"}],
            "volumeMounts": [{"name": "logs", "mountPath": "/logs"}], "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
            "readinessProbe": {
                "httpGet": {"path": "/", "port": 80, "scheme": "HTTP"},
                "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
            },
        }],
    }});
    assert_eq!(list_changes(&written, &stored), [""; 0]);
}

#[test]
fn only_allow_listed_values_show() {
    let build_template = |version: u32, memory: &str, port: u32| {
        let secret = format!("{SECRET}-{version}");
        let http = json!({"path": format!("/ready?token={secret}"), "port": port, "host": secret, "httpHeaders": [{"name": secret, "value": secret}]});
        json!({"metadata": {"annotations": {"note": secret}}, "spec": {
            "serviceAccountName": format!("account-{version}"), "nodeSelector": {"pool": format!("pool-{version}")},
            "volumes": [
                {"name": "keys", "secret": {"secretName": format!("keys-{version}"), "items": [{"key": "tls", "path": secret}]}},
                {"name": "share", "csi": {"driver": "smb", "volumeAttributes": {"password": secret}}},
            ],
            "containers": [{
                "name": "app", "image": format!("user:{secret}@registry.example/web:{version}"), "args": [secret],
                "resources": {"limits": {"memory": memory}}, "ports": [{"name": "http", "containerPort": port}],
                "env": [{"name": "A", "value": secret}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db", "key": format!("url-{version}")}}}],
                "readinessProbe": {"httpGet": http, "periodSeconds": version},
                "livenessProbe": {"exec": {"command": [secret]}},
                "startupProbe": {"httpGet": {"path": format!("/up?{secret}"), "port": 1}},
                "lifecycle": {"preStop": {"httpGet": {"path": format!("/{secret}"), "port": 1}}},
            }],
        }})
    };
    let (before, after) = (build_template(1, "64Mi", 80), build_template(2, "16Mi", 90));
    insta::assert_snapshot!("allow-listed-values", list_changes(&before, &after).join("\n"));
    let recorded = serde_json::to_value(decode_template(&after)).unwrap();
    assert!(!recorded.to_string().contains(SECRET), "{recorded}");
    assert_eq!(decode_template(&recorded).fields, decode_template(&after).fields);
}

#[test]
fn a_probes_path_is_shown_without_its_user_and_password() {
    let build_template = |path: &str| json!({"spec": {"containers": [{"name": "app", "image": "web:1", "readinessProbe": {"httpGet": {"path": path, "port": 80}}}]}});
    for (path, expected) in [
        (format!("http://u:{SECRET}@h/x"), "http://h/x"),
        (format!("/proxy/https://u:a?{SECRET}@h/x?token={SECRET}"), "/proxy/https://h/x"),
        (format!("u:{SECRET}@h"), "h"),
        ("/users/@me".into(), "/users/@me"),
    ] {
        let change = list_changes(&build_template("/old"), &build_template(&path)).concat();
        assert!(change.contains(&format!("→ GET {expected} on port 80")) && !change.contains(SECRET), "{change}");
    }
}
