//! Matches an image or a commit given by the user against those in the cluster.

const DEFAULT_REGISTRY: &str = "docker.io";
const DEFAULT_REGISTRY_ALIASES: [&str; 3] = [DEFAULT_REGISTRY, "index.docker.io", "registry-1.docker.io"];
/// Git abbreviates a commit to at least this many digits by default.
const MIN_COMMIT_LENGTH: usize = 7;
const SHA1_LENGTH: usize = 40;

/// `REPOSITORY[:TAG][@DIGEST]`.
#[derive(Clone, Copy)]
pub struct ImageReference<'a> {
    repository: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> ImageReference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        // A colon before a slash starts the registry's port.
        match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((repository, tag)) => Self { repository, tag: Some(tag), digest },
            None => Self { repository: name, tag: None, digest },
        }
    }

    /// The registry, and the repository's path within it.
    fn split_repository(self) -> (&'a str, &'a str) {
        match self.repository.split_once('/') {
            Some((host, path)) if DEFAULT_REGISTRY_ALIASES.contains(&host) => (DEFAULT_REGISTRY, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DEFAULT_REGISTRY, self.repository),
        }
    }

    pub fn get_registry(self) -> &'a str {
        self.split_repository().0
    }

    /// The repository as a container runtime resolves it: `nginx` is `docker.io/library/nginx`.
    fn resolve_repository(self) -> String {
        let (registry, path) = self.split_repository();
        let namespace = if registry == DEFAULT_REGISTRY && !path.contains('/') { "library/" } else { "" };
        format!("{registry}/{namespace}{path}")
    }

    /// Whether `pattern` names this image's repository, whole or from any slash on.
    pub fn has_repository(self, pattern: Self) -> bool {
        let repository = self.resolve_repository();
        repository == pattern.resolve_repository()
            || repository.strip_suffix(pattern.repository).is_some_and(|prefix| prefix.ends_with('/'))
    }

    /// A digest in `pattern` overrides its tag, as in a pull. A reference with neither has the tag `latest`.
    fn has_version(self, pattern: Self) -> bool {
        match pattern.digest {
            Some(_) => self.digest == pattern.digest,
            None => self.tag.or(self.digest.is_none().then_some("latest")) == pattern.tag.or(Some("latest")),
        }
    }

    pub fn matches(self, pattern: Self) -> bool {
        self.has_repository(pattern) && self.has_version(pattern)
    }
}

/// Whether a search for `text` finds `image`. Any part of the name is enough, but a tag must match whole.
pub fn is_image_found(image: &str, text: &str) -> bool {
    let (reference, pattern) = (ImageReference::parse(image), ImageReference::parse(text));
    let names_tag = pattern.tag.is_some_and(|tag| !tag.is_empty()) && !text.contains("sha256:");
    if !names_tag {
        return image.contains(text)
            || reference.matches(pattern)
            || (pattern.digest.is_none() && reference.has_repository(pattern));
    }
    let has_repository = reference.repository.ends_with(pattern.repository) || reference.has_repository(pattern);
    // `registry:5000` parses as a tag.
    (has_repository && reference.has_version(pattern)) || image.contains(&format!("{text}/"))
}

/// Whether two annotation values are equal, or one is an abbreviation of the commit that the other names.
pub fn is_annotation_match(value: &str, expected: &str) -> bool {
    let (short, long) = if value.len() < expected.len() { (value, expected) } else { (expected, value) };
    // A build number is not a commit: 1234567 does not abbreviate 12345678.
    let is_commit = long.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (long.len() >= SHA1_LENGTH || long.bytes().any(|byte| byte.is_ascii_alphabetic()));
    short == long || (is_commit && short.len() >= MIN_COMMIT_LENGTH && long.starts_with(short))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_image_match_and_other_versions_do_not() {
        for (image, pattern, expected) in [
            ("nginx", "docker.io/library/nginx", true),
            ("docker.io/library/nginx:1.29", "nginx:1.29", true),
            ("nginx:1.29", "index.docker.io/nginx:1.29", true),
            ("nginx:latest", "nginx", true),
            ("team/app:1", "docker.io/team/app:1", true),
            ("registry:5000/team/app:1@sha256:ab", "app:1", true),
            ("registry:5000/team/app@sha256:ab", "team/app:1@sha256:ab", true),
            ("nginx:1.29", "nginx", false),
            ("app@sha256:ab", "app", false),
            ("app:1@sha256:ab", "app:1@sha256:cd", false),
            ("quay.io/nginx:1", "docker.io/library/nginx:1", false),
            ("team/myapp:1", "app:1", false),
            ("app:1.4.10", "app:1.4.1", false),
        ] {
            assert_eq!(
                ImageReference::parse(image).matches(ImageReference::parse(pattern)),
                expected,
                "{image} {pattern}"
            );
            assert!(!expected || is_image_found(image, pattern), "{image} {pattern}");
        }
    }

    #[test]
    fn only_a_commit_can_be_abbreviated() {
        let commit = "9f2c1e7a5b8d3c6e0f1a2b3c4d5e6f7a8b9c0d1e";
        for (value, expected, is_match) in [
            (commit, "9f2c1e7", true),
            ("9f2c1e7", commit, true),
            (commit, "9f2c1e", false),
            (commit, "9f2c1e8", false),
            ("12345678", "1234567", false),
            ("9f2c1e7-dirty", "9f2c1e7", false),
            ("v1", "v1", true),
        ] {
            assert_eq!(is_annotation_match(value, expected), is_match, "{value} {expected}");
        }
    }
}
