//! Filters workloads by namespace, kubectl-style label selector, image, annotation and search terms.

use super::QueryError;
use crate::{
    model::{Images, Labels, WorkloadKey, WorkloadState, is_annotation_match},
    projection::StateProjection,
};

pub struct WorkloadFilter {
    /// The whitespace-separated terms of `search`, in lower case.
    search_terms: Vec<String>,
    namespace: Option<String>,
    requirements: Vec<LabelRequirement>,
    image: Option<String>,
    annotation: Option<(String, String)>,
}

/// If `values` is empty, the requirement tests only whether the label exists.
struct LabelRequirement {
    key: String,
    values: Vec<String>,
    negated: bool,
}

impl LabelRequirement {
    fn parse(term: &str) -> Option<Self> {
        let set = |token: &str| {
            term.split_once(token).and_then(|(key, set)| Some((key, set.trim().strip_prefix('(')?.strip_suffix(')')?)))
        };
        let operators = [
            (set(" notin"), true),
            (set(" in"), false),
            (term.split_once("!="), true),
            (term.split_once("=="), false),
            (term.split_once('='), false),
        ];
        let (key, values, negated) =
            match operators.into_iter().find_map(|(operands, negated)| Some((operands?, negated))) {
                Some(((key, values), negated)) => {
                    (key, values.split(',').map(|value| value.trim().to_owned()).collect(), negated)
                }
                None => (term.trim_start_matches('!'), Vec::new(), term.starts_with('!')),
            };
        let is_valid_token = |token: &str| token.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        (!key.trim().is_empty() && is_valid_token(key.trim()) && values.iter().all(|value| is_valid_token(value)))
            .then(|| Self { key: key.trim().into(), values, negated })
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        labels
            .get(&self.key)
            .is_some_and(|value| self.values.is_empty() || self.values.iter().any(|expected| expected == value))
            != self.negated
    }
}

impl WorkloadFilter {
    pub fn new(namespace: &Option<String>, selector: &Option<String>) -> Result<Self, QueryError> {
        let mut in_set = false;
        let is_term_separator = |c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        let terms = selector
            .as_deref()
            .unwrap_or_default()
            .split(is_term_separator)
            .map(str::trim)
            .filter(|term| !term.is_empty());
        let build_error = |term| {
            QueryError::Invalid(format!(
                "cannot read the selector {term:?}: write it like team=shop, tier!=db or 'env in (prod,staging)'"
            ))
        };
        let requirements = terms
            .map(|term| LabelRequirement::parse(term).ok_or_else(|| build_error(term)))
            .collect::<Result<_, _>>()?;
        Ok(Self { search_terms: Vec::new(), namespace: namespace.clone(), requirements, image: None, annotation: None })
    }

    /// `annotation` is `KEY=VALUE`.
    pub fn with_build(self, image: &Option<String>, annotation: &Option<String>) -> Result<Self, QueryError> {
        let annotation = annotation.as_deref().map(|pair| {
            let (key, value) = pair.split_once('=').ok_or_else(|| {
                QueryError::Invalid(format!(
                    "cannot read the annotation {pair:?}: write it like example.com/commit=9f2c1e7"
                ))
            })?;
            Ok((key.into(), value.into()))
        });
        Ok(Self { image: image.clone(), annotation: annotation.transpose()?, ..self })
    }

    pub fn with_search(self, search: &Option<String>) -> Self {
        Self {
            search_terms: search.iter().flat_map(|search| search.split_whitespace()).map(str::to_lowercase).collect(),
            ..self
        }
    }

    /// Whether every search term occurs in the text or matches one of the images. `describe` is called only if there
    /// are search terms.
    pub fn matches_search(&self, describe: impl FnOnce() -> (String, Images)) -> bool {
        if self.search_terms.is_empty() {
            return true;
        }
        let (text, images) = describe();
        let (text, images) = (text.to_lowercase(), Images::from_iter(images.iter().map(str::to_lowercase)));
        self.search_terms.iter().all(|search_term| text.contains(search_term) || images.contains(search_term))
    }

    pub fn matches_build_search(&self, key: &WorkloadKey, images: &Images, annotations: &Labels) -> bool {
        self.matches_search(|| (format!("{key} {} {}", key.workload, annotations.as_str()), images.clone()))
    }

    /// Whether a search term, without any prefix up to `/`, equals `name`.
    pub fn has_exact_name(&self, name: &str) -> bool {
        self.search_terms.iter().any(|search_term| search_term.rsplit('/').next() == Some(name))
    }

    pub fn matches_workload(&self, key: &WorkloadKey, state: Option<&WorkloadState>) -> bool {
        self.matches_namespace_and_labels(key, state.map(|state| &state.object.profile.all_labels))
    }

    pub fn matches_namespace_and_labels(&self, key: &WorkloadKey, labels: Option<&Labels>) -> bool {
        let is_satisfied =
            |requirement: &LabelRequirement| labels.is_some_and(|labels| requirement.matches_labels(labels));
        self.namespace.as_ref().is_none_or(|namespace| key.namespace == namespace)
            && self.requirements.iter().all(is_satisfied)
    }

    /// Applies the image and annotation filters. A commit hash may be abbreviated to seven or more digits.
    pub fn matches_build(&self, images: &Images, annotations: &Labels) -> bool {
        let has_annotation = |(key, expected): &(String, String)| {
            annotations.get(key).is_some_and(|value| is_annotation_match(value, expected))
        };
        self.image.as_ref().is_none_or(|image| images.contains(image))
            && self.annotation.as_ref().is_none_or(has_annotation)
    }

    /// Warns if no workload has the filter's annotation, because it may be missing from `showAnnotations`.
    pub fn collect_warnings(&self, projection: &StateProjection) -> Vec<String> {
        let is_kept =
            |key: &str| projection.iter_current().any(|(_, state)| state.object.profile.annotations.get(key).is_some());
        let unknown_annotations = self.annotation.iter().filter(|(key, _)| !is_kept(key));
        unknown_annotations
            .map(|(key, _)| {
                format!("no workload shows the annotation {key:?}; only those in the config's showAnnotations are kept")
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    #[test]
    fn selectors_follow_kubectl_semantics() {
        let mut state = WorkloadState::default();
        state.object.profile.all_labels = [("team", "shop"), ("env", "prod")].into_iter().collect();
        let matches_workload = |selector: &str| {
            WorkloadFilter::new(&None, &Some(selector.into()))
                .map(|filter| filter.matches_workload(&Kind::POD.to_object_ref("a").to_workload_key("b"), Some(&state)))
                .ok()
        };
        for selector in
            ["team=shop", "team==shop,env", "tier!=db", "!tier", "env in (dev, prod), team", "env notin (dev)"]
        {
            assert_eq!(matches_workload(selector), Some(true), "{selector}");
        }
        for selector in ["team=cart", "!team", "env notin (prod)", "team=shop,tier"] {
            assert_eq!(matches_workload(selector), Some(false), "{selector}");
        }
        assert_eq!(matches_workload("env in prod"), None);
    }
}
