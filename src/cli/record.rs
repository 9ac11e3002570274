//! `record`: a recording that is safe to attach to a bug report.

use super::{args::Record, print_diagnostic};
use crate::{
    client::options::Global,
    daemon::wait_for_shutdown_signal,
    kubernetes::redaction::RedactionPolicy,
    model::{CompactString, TimeDelta},
    source::{InputFile, Observation, Recorder, Watch},
};
use anyhow::{Context, Result, bail};
use std::{
    fs::File,
    io::{BufWriter, IsTerminal, Write},
    path::Path,
    time::Duration,
};

fn open_output(path: Option<&Path>) -> Result<Box<dyn Write>> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        if std::io::stdout().is_terminal() {
            bail!("name a file to write, such as incident.jsonl.zst, or redirect the output");
        }
        return Ok(Box::new(BufWriter::new(std::io::stdout())));
    };
    let file =
        File::create_new(path).with_context(|| format!("cannot create {}; choose a new name", path.display()))?;
    Ok(if path.extension().is_some_and(|extension| extension == "zst") {
        Box::new(zstd::Encoder::new(file, 3)?.auto_finish())
    } else {
        Box::new(BufWriter::new(file))
    })
}

pub async fn run(args: &Record, global: &Global) -> Result<()> {
    let (privacy, namespaces) =
        (RedactionPolicy::with_random_key(&global.load_config()?.annotations), global.namespaces());
    if let Some(path) = &args.from {
        privacy.activate();
        return redact_recording(path, args.file.as_deref(), &namespaces);
    }
    let cluster = global.target()?.connect().await?;
    cluster.check_connection().await?;
    let mut shutdown = std::pin::pin!(wait_for_shutdown_signal());
    let mut recorder = Recorder::new(open_output(args.file.as_deref())?, cluster.clock.now(), &namespaces)?;
    let mut observations = cluster.start_watches(&Watch::for_namespaces(&namespaces), &privacy).observations;
    let mut deadline = std::pin::pin!(tokio::time::sleep(args.duration.map_or(Duration::MAX, TimeDelta::to_std)));
    let mut flush_interval = tokio::time::interval(Duration::from_secs(1));
    print_diagnostic(format_args!("Recording {}; Ctrl-C ends it.", cluster.name));
    loop {
        tokio::select! {
            Some(observation) = observations.recv() => recorder.write(cluster.clock.now(), &observation)?,
            _ = flush_interval.tick() => recorder.writer_mut().flush()?,
            () = &mut shutdown => break,
            () = &mut deadline => break,
        }
    }
    recorder.write(cluster.clock.now(), &Observation::Tick)?;
    Ok(recorder.writer_mut().flush()?)
}

fn redact_recording(
    input_path: &Path,
    output_path: Option<&Path>,
    selected_namespaces: &[CompactString],
) -> Result<()> {
    let InputFile::Recording(recording) = InputFile::open(input_path)? else {
        bail!("--from {}: not a recording", input_path.display())
    };
    let is_selected =
        |namespace: &CompactString| selected_namespaces.is_empty() || selected_namespaces.contains(namespace);
    let namespaces: std::collections::BTreeSet<_> =
        recording.watches.iter().filter_map(|watch| watch.namespace.clone()).collect();
    if !namespaces.is_empty() && !namespaces.iter().any(is_selected) {
        bail!("{} contains none of the namespaces given with -n", input_path.display());
    }
    let mut recording = recording.peekable();
    let start = recording.peek().and_then(|first| first.as_ref().ok()).map(|(time, _)| *time).unwrap_or_default();
    let mut recorder =
        Recorder::new(open_output(output_path)?, start, &Vec::from_iter(namespaces.into_iter().filter(is_selected)))?;
    for line in recording {
        let (time, observation) = line?;
        let namespace = match &observation {
            Observation::Applied(object) | Observation::Deleted(object) => Some(object.get_namespace_and_name().0),
            Observation::Watch(watch, _) => watch.namespace.as_ref(),
            _ => None,
        };
        if namespace.is_none_or(is_selected) {
            recorder.write(time, &observation)?;
        }
    }
    Ok(recorder.writer_mut().flush()?)
}
