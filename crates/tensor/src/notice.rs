use tracing::subscriber::NoSubscriber;

/// Tells the user something as one `tracing` event, whose message is one plain line. Where the
/// program has no subscriber, the line goes to standard error.
#[macro_export]
macro_rules! notice {
    ($level:ident, $($field:ident = $value:expr,)* $format:literal $($arguments:tt)*) => {{
        let line = $crate::from_this_rank(format!($format $($arguments)*));
        ::tracing::$level!($($field = $value,)* "{line}");
        $crate::print_unless_subscribed(&line);
    }};
}

/// Names the rank that a line comes from, unless it is the first.
pub fn from_this_rank(line: String) -> String {
    match crate::Rank::current().number {
        0 => line,
        number => format!("rank {number}: {line}"),
    }
}

/// The second half of [`notice!`].
pub fn print_unless_subscribed(line: &str) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
        eprintln!("{line}");
    }
}
