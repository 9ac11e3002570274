//! A temporary mount, for simulating a full disk or power loss.

use crate::support::*;
use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// Needs root. Unmounted on drop.
pub struct Mount(PathBuf);

impl Mount {
    pub fn new(options: &[&str], source: &Path, mount_point: &Path) -> Self {
        std::fs::create_dir_all(mount_point).unwrap();
        run(build_tool_command("mount").args(options).arg(source).arg(mount_point)).assert_success();
        Self(mount_point.into())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
