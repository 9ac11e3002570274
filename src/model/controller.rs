//! The static description of a rollout controller, defined in its module. `controllers` lists them all.

use std::{fmt, ops::Deref};

/// Compared by slug.
#[derive(Clone, Copy)]
pub struct Controller(pub &'static ControllerInfo);

pub struct ControllerInfo {
    /// Its name in the store, in labels and in JSON. It never changes.
    pub slug: &'static str,
    pub name: &'static str,
    /// The last path element of its image, which mirrors keep. `None` if it runs in the control plane.
    pub image: Option<&'static str>,
    /// The field manager under which it rewrites templates without changing their meaning.
    pub field_manager: Option<&'static str>,
    /// The annotations that its module reads. They are decoded as plain text.
    pub annotations: &'static [&'static str],
    /// The template annotation that only restarts the pods.
    pub restart_annotation: Option<&'static str>,
    /// The node selector that it adds to a template to stop the pods. That is not a change of the application.
    pub parking_selector: Option<&'static str>,
    /// Whether it writes a phase to the status. Otherwise rollout-audit derives the phase.
    pub has_phases: bool,
    /// The phase that gets a `promotion` span in traces.
    pub promotion_phase: Option<&'static str>,
    /// The reason that all of its Events share, which is omitted from output.
    pub fixed_event_reason: Option<&'static str>,
    /// Warning Events that contain this text occur in every healthy rollout, and are dropped.
    pub routine_warning: Option<&'static str>,
    /// Whether a Job with this name may belong to the controller. Pods of other Jobs are not kept.
    pub owns_job: fn(&str) -> bool,
}

impl ControllerInfo {
    pub const fn new(slug: &'static str, name: &'static str) -> Self {
        Self {
            slug,
            name,
            image: None,
            field_manager: None,
            annotations: &[],
            restart_annotation: None,
            parking_selector: None,
            has_phases: false,
            promotion_phase: None,
            fixed_event_reason: None,
            routine_warning: None,
            owns_job: |_| false,
        }
    }
}

impl Deref for Controller {
    type Target = ControllerInfo;

    fn deref(&self) -> &ControllerInfo {
        self.0
    }
}

impl PartialEq for Controller {
    fn eq(&self, other: &Self) -> bool {
        self.slug == other.slug
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.slug)
    }
}

impl serde::Serialize for Controller {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.slug)
    }
}
