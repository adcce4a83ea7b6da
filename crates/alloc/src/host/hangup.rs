//! The one question about signals that `signal-hook` cannot answer.

/// Whether this process ignores `SIGHUP`, as it does under `nohup`.
#[cfg(unix)]
pub fn ignores_hangups() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
