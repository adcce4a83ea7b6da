use tracing::subscriber::NoSubscriber;

/// Tells the user something as one `tracing` event, whose message is one plain line. Where the
/// program has no subscriber, the line goes to standard error.
#[macro_export]
#[doc(hidden)]
macro_rules! notice {
    ($level:ident, $($field:ident = $value:expr,)* $format:literal $($arguments:tt)*) => {{
        let line = format!($format $($arguments)*);
        ::tracing::$level!($($field = $value,)* "{line}");
        $crate::print_unless_subscribed(&line);
    }};
}

/// The second half of [`notice!`].
pub fn print_unless_subscribed(line: &str) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
        eprintln!("{line}");
    }
}
