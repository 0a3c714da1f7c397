//! The little that the controller and the agent both run.

pub mod backoff;
pub mod cache;
pub mod dial;
pub mod durable;
pub mod http;
pub mod identity;
pub mod pipe;
pub mod proxy;
pub mod setting;
pub mod tls;

use std::time::{SystemTime, UNIX_EPOCH};

/// The wall clock, for what people and certificates see. Time-outs use monotonic clocks.
pub fn unix_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

pub fn unix_seconds() -> i64 {
    unix_millis() / 1000
}

/// Runs file or process I/O off the threads that serve connections.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Locks a mutex whose data stays whole even if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
}

/// Downloads and drafts leave megabytes free in the middle of the heap, which glibc would keep for good.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: malloc_trim takes no pointer, and is safe to call from any thread.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
