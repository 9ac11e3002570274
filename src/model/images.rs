//! The user-visible identity of a release: its images, and annotations such as its commit.

use super::{BorrowedStr, CompactString, Labels};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, sync::Arc};

const SEPARATOR: &str = ", ";

/// The images of the main containers. An array in JSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Images(Arc<str>);

impl Images {
    /// The inverse of `as_str`.
    pub fn from_joined(text: &str) -> Self {
        Self(text.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(SEPARATOR)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether any image contains `text`. A tag must match exactly, so `cart:1.4` does not match `cart:1.42`.
    pub fn contains(&self, text: &str) -> bool {
        self.iter().any(|image| super::image_reference::is_image_found(image, text))
    }

    /// `cart:1.4.2, commit=9f2c1e7`.
    pub fn format_with_annotations(&self, annotations: &Labels) -> String {
        self.iter().chain(annotations.pairs()).collect::<Vec<_>>().join(SEPARATOR)
    }

    /// `7 (cart:1.4.2, commit=9f2c1e7)`.
    pub fn format_with_revision(&self, revision: &str, annotations: &Labels) -> String {
        match self.format_with_annotations(annotations).as_str() {
            "" => revision.into(),
            identity => format!("{revision} ({identity})"),
        }
    }
}

impl<T: AsRef<str>> FromIterator<T> for Images {
    fn from_iter<I: IntoIterator<Item = T>>(images: I) -> Self {
        let mut text = CompactString::default();
        for image in images {
            text.extend([if text.is_empty() { "" } else { SEPARATOR }, image.as_ref()]);
        }
        Self(text.as_str().into())
    }
}

impl fmt::Display for Images {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Images {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Images {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<BorrowedStr>::deserialize(deserializer)?.iter().map(|image| &image.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_match_exactly_and_other_text_matches_as_a_substring() {
        let images: Images = ["registry:5000/shop/cart:1.42@sha256:abcdef", "envoy:v1"].into_iter().collect();
        for text in ["cart", "cart:1.42", "cart:", "shop/cart:1.42", "1.4", "sha256:abc", "envoy:v1", "registry:5000"] {
            assert!(images.contains(text), "{text}");
        }
        for text in ["cart:1.4", "envoy:v", "basket"] {
            assert!(!images.contains(text), "{text}");
        }
    }
}
