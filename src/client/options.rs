//! The flags that select a cluster and a data source.

use crate::{config::Config, detect::THRESHOLDS, model::CompactString, source::cluster::ClusterTarget};
use anyhow::{Result, bail};
use clap::Args;
use std::{path::PathBuf, sync::Arc};

pub fn parse_namespace(text: &str) -> Result<CompactString, &'static str> {
    (!text.is_empty() && crate::model::text::is_valid_namespace(text))
        .then(|| text.into())
        .ok_or("a namespace has only lower-case letters, digits and dashes")
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct Global {
    /// Only this namespace; `run`, `check` and `record` take several
    #[arg(short, long, global = true, value_delimiter = ',', value_parser = parse_namespace)]
    pub namespace: Vec<CompactString>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig file
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, or a cluster in the records of --from; the queries and `check` take several
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Vec<String>,
    /// Query the cluster of every context
    #[arg(long, global = true, conflicts_with = "context")]
    pub all_contexts: bool,
    /// The config file, with thresholds, severities and scopes
    #[arg(long, global = true, value_name = "FILE", env = "ROLLOUT_AUDIT_CONFIG")]
    pub config: Option<PathBuf>,
}

/// Given none of these, a query finds a local daemon, a local store, or the daemon in the current cluster.
#[derive(Args, Default)]
#[command(next_help_heading = "Source")]
pub struct Origin {
    /// A recording, a dump, or records from `export` or a log store: a file, a directory, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    pub from: Option<PathBuf>,
    /// A daemon's address
    #[arg(long, value_name = "URL", env = "ROLLOUT_AUDIT_SERVER")]
    pub server: Option<String>,
    /// A store on disk, with or without its daemon
    #[arg(long, value_name = "DIR", env = "ROLLOUT_AUDIT_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Use the daemon in this namespace of the cluster
    #[arg(long, value_name = "NAMESPACE", value_parser = parse_namespace)]
    pub daemon_namespace: Option<CompactString>,
}

impl Global {
    pub fn namespaces(&self) -> Vec<CompactString> {
        if self.all_namespaces {
            return Vec::new();
        }
        let unique: std::collections::BTreeSet<_> = self.namespace.iter().cloned().collect();
        unique.into_iter().collect()
    }

    pub fn get_single_namespace(&self) -> Result<Option<String>> {
        match self.namespaces().as_slice() {
            [_, _, ..] => bail!("this command takes one namespace; leave out -n to see all"),
            namespaces => Ok(namespaces.first().map(CompactString::to_string)),
        }
    }

    pub fn target(&self) -> Result<ClusterTarget> {
        if self.context.len() > 1 || self.all_contexts {
            bail!("this command takes one cluster; name it with one --context");
        }
        Ok(ClusterTarget { kubeconfig: self.kubeconfig.clone(), context: self.context.first().cloned() })
    }

    /// The contexts to query concurrently. `None` unless `--all-contexts` or several `--context` values are given.
    pub fn get_multiple_contexts(&self) -> Result<Option<Vec<String>>> {
        let list_all_contexts = || ClusterTarget { kubeconfig: self.kubeconfig.clone(), context: None }.contexts();
        let contexts: std::collections::BTreeSet<_> =
            if self.all_contexts { list_all_contexts()? } else { self.context.clone() }.into_iter().collect();
        Ok((self.all_contexts || contexts.len() > 1).then(|| contexts.into_iter().collect()))
    }

    pub fn for_context(&self, context: Option<&str>) -> Self {
        Self { context: context.into_iter().map(String::from).collect(), all_contexts: false, ..self.clone() }
    }

    pub fn load_config(&self) -> Result<Arc<Config>> {
        Ok(Arc::new(self.config.as_ref().map(|path| Config::load(path, &THRESHOLDS)).transpose()?.unwrap_or_default()))
    }

    /// One directory per context, so that two clusters never share a history.
    pub fn default_data_dir(&self) -> Result<PathBuf> {
        let state_directory = std::env::var_os("XDG_STATE_HOME")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let Some(state_directory) = state_directory else {
            bail!("there is no home directory for the store; pass --data-dir")
        };
        let context = self.target()?.context().map_or_else(|| "in-cluster".into(), |(name, _)| name);
        Ok(state_directory
            .join("rollout-audit")
            .join(form_urlencoded::byte_serialize(context.as_bytes()).collect::<String>().replace("..", "%2E%2E")))
    }
}
