fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread exists yet. Each arena keeps its own high-water mark, and our few threads rarely contend.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // A fixed threshold, so that list pages and responses are returned to the OS when they are freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Larger than the memory of one batch of events; otherwise each batch would page-fault it in again.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
    rollout_audit::cli::main()
}

/// Overrides libc's `sync_file_range`, which sled's `flush` calls and which is not durable across a power failure.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(file: libc::c_int, _offset: i64, _length: i64, _flags: libc::c_uint) -> libc::c_int {
    // SAFETY: the kernel checks the descriptor.
    unsafe { libc::fdatasync(file) }
}
