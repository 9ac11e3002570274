//! The values that the API server fills into a pod template. A field that has its default counts as absent:
//! a custom resource keeps its template as it was written, until a rollback copies a ReplicaSet's into it.

pub enum DefaultValue {
    Text(&'static str),
    Number(u64),
    False,
}

/// Covers only keys that have the same default everywhere in a template.
pub fn get_default_value(key: &str) -> Option<DefaultValue> {
    use DefaultValue::*;
    Some(match key {
        "terminationMessagePath" => Text("/dev/termination-log"),
        "terminationMessagePolicy" => Text("File"),
        "dnsPolicy" => Text("ClusterFirst"),
        "schedulerName" => Text("default-scheduler"),
        "protocol" => Text("TCP"),
        "scheme" => Text("HTTP"),
        "apiVersion" => Text("v1"),
        "volumeMode" => Text("Filesystem"),
        "path" => Text("/"),
        "divisor" => Text("0"),
        "terminationGracePeriodSeconds" => Number(30),
        "timeoutSeconds" | "successThreshold" => Number(1),
        "periodSeconds" => Number(10),
        "failureThreshold" => Number(3),
        "defaultMode" => Number(0o644),
        "expirationSeconds" => Number(3600),
        // Go omits these zero values when it serializes the object.
        "initialDelaySeconds" | "hostPort" => Number(0),
        "type" | "service" | "value" | "subPath" | "medium" | "effect" => Text(""),
        "readOnly" | "hostNetwork" | "hostPID" | "hostIPC" | "stdin" | "stdinOnce" | "tty" => False,
        _ => return None,
    })
}

/// `Always` for the tag `latest`, which is also what an image without a tag or digest has.
pub fn get_default_pull_policy(image: &str) -> &'static str {
    let (name, is_pinned) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    match name.rsplit('/').next().and_then(|last_segment| last_segment.split_once(':')) {
        Some((_, "latest")) => "Always",
        None if !is_pinned => "Always",
        _ => "IfNotPresent",
    }
}

/// Converts a quantity to canonical form, as the API server does: `0.5` to `500m`, `1024Mi` to `1Gi`.
pub fn normalize_quantity(text: &str) -> Option<String> {
    const UNITS: [(&str, u128); 8] = [
        ("Ti", 1 << 40),
        ("T", 1_000_000_000_000),
        ("Gi", 1 << 30),
        ("G", 1_000_000_000),
        ("Mi", 1 << 20),
        ("M", 1_000_000),
        ("Ki", 1 << 10),
        ("k", 1000),
    ];
    let millis = match (text.strip_suffix('m'), text.parse::<f64>()) {
        (Some(millis), _) => millis.parse().ok()?,
        (None, Ok(number)) => (number * 1000.0).round() as u128,
        (None, Err(_)) => u128::from(parse_size::parse_size(text).ok()?) * 1000,
    };
    let unit = UNITS.into_iter().find(|(_, size)| millis > 0 && millis % (size * 1000) == 0);
    Some(match unit {
        Some((name, size)) => format!("{}{name}", millis / size / 1000),
        None if millis % 1000 == 0 => (millis / 1000).to_string(),
        None => format!("{millis}m"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_quantities_normalize_to_the_same_string() {
        let cases =
            [("0.5", "500m"), ("2000m", "2"), ("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("129e6", "129M"), ("0", "0")];
        for (quantity, expected) in cases {
            assert_eq!(normalize_quantity(quantity).as_deref(), Some(expected));
        }
        assert_eq!(normalize_quantity("a lot"), None);
    }
}
