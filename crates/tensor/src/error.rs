use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use plimsoll_alloc::{Cause, OutOfMemory};
use plimsoll_cuda::Fault;

/// The result of anything in Plimsoll that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is complete, so printing the outermost error says it all.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory ran out. Ask with [`Error::out_of_memory`], which looks beneath added context.
    #[error("{0}")]
    OutOfMemory(#[from] OutOfMemory),
    /// Shapes or axes that do not suit an op.
    #[error("{0}")]
    Shape(String),
    /// A bad argument, or a missing or damaged file.
    #[error("{0}")]
    Input(String),
    /// A device that refused some work, or tensors on different devices.
    #[error("{0}")]
    Device(String),
    /// A GPU has failed, and is of no use until the process starts again. It is never retried.
    #[error(transparent)]
    Fault(Fault),
    /// The system refused an operation, as on a full disk.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Backward reached part of a graph that an earlier backward pass had freed.
    #[error(
        "backward reached a graph that an earlier backward pass freed; detach() values that are used again, give grad retain_graph, or minimize one loss for several optimizers at once"
    )]
    GraphFreed,
    /// A loss or a weight is infinite or not a number.
    #[error("{0}")]
    NonFinite(String),
    /// The losses reach no parameter of the named module, so it would never learn.
    #[error(
        "the losses reach no parameter of {0}, so it would never learn; is it under no_grad, detached or never called?"
    )]
    Unreached(String),
    /// Another error, with what was being done.
    #[error("{context}: {error}")]
    #[non_exhaustive]
    Context {
        /// A shortage is this error's source, so that no wrapper can hide it.
        #[source]
        shortage: Option<OutOfMemory>,
        /// What was being done.
        context: String,
        /// What went wrong.
        error: Box<Error>,
    },
    /// Another error, and below it lines that help to act on it.
    #[error("{error}\n{advice}")]
    #[non_exhaustive]
    Advice {
        /// What went wrong.
        error: Box<Error>,
        /// A shortage is this error's source, so that no wrapper can hide it.
        #[source]
        shortage: Option<OutOfMemory>,
        /// What is known, and what to do.
        advice: String,
    },
    /// An error from a user's own code.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

/// The message, since this is what a `main` that returns an error prints.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, out)
    }
}

impl From<plimsoll_cuda::Error> for Error {
    fn from(error: plimsoll_cuda::Error) -> Self {
        use plimsoll_cuda::Error as Cuda;
        match error {
            Cuda::OutOfMemory(what) => OutOfMemory::system(what).into(),
            Cuda::Fault(fault) => Self::Fault(fault),
            Cuda::Unavailable(why) => Self::Input(why),
            Cuda::TooLarge(_) => Self::Shape(error.to_string()),
            Cuda::Call { .. } | Cuda::Nccl(_) => Self::Device(error.to_string()),
        }
    }
}

impl Error {
    /// Wraps an error of your own, or a message, as in `.map_err(Error::other)`.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Whether it is a shortage on a device that a smaller request might not meet.
    #[doc(hidden)]
    pub fn is_for_want_of_room(&self) -> bool {
        self.out_of_memory()
            .is_some_and(|it| !matches!(it.cause(), Cause::Injected | Cause::System(_)))
    }

    /// Says what was being done when this happened.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self::Context {
            shortage: self.out_of_memory().cloned(),
            context: context.to_string(),
            error: Box::new(self),
        }
    }

    /// Adds a line below the message, under a one-word `topic`.
    #[must_use]
    #[doc(hidden)]
    pub fn advise(self, topic: &str, advice: impl Display) -> Self {
        Self::Advice {
            shortage: self.out_of_memory().cloned(),
            error: Box::new(self),
            advice: format!("  {:8}{advice}", format!("{topic}:")),
        }
    }

    /// Whether it has a line under this topic.
    #[doc(hidden)]
    pub fn has_advice(&self, topic: &str) -> bool {
        match self {
            Self::Advice { advice, .. } if advice.trim_start().starts_with(topic) => true,
            Self::Context { error, .. } | Self::Advice { error, .. } => error.has_advice(topic),
            _ => false,
        }
    }

    /// An input file that is missing, unreadable or damaged.
    pub fn bad_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    /// A file that could not be written.
    pub fn cannot_write(path: &Path, cause: io::Error) -> Self {
        Self::Io(cause).context(format_args!("cannot write {}", path.display()))
    }

    /// The error beneath all added context, including a user's error type that has ours as a source.
    pub fn root(&self) -> &Self {
        match self {
            Self::Context { error, .. } | Self::Advice { error, .. } => error.root(),
            Self::Other(other) => chain(&**other)
                .find_map(|error| error.downcast_ref())
                .map_or(self, Self::root),
            _ => self,
        }
    }

    /// The shortage of memory behind this error, if that is what it is.
    pub fn out_of_memory(&self) -> Option<&OutOfMemory> {
        match self.root() {
            Self::OutOfMemory(shortage) => Some(shortage),
            Self::Other(other) => chain(&**other).find_map(|error| error.downcast_ref()),
            _ => None,
        }
    }

    /// A program's exit status for this error: 2 for bad input, 3 for memory, otherwise 1.
    pub fn exit_status(&self) -> u8 {
        match self.root() {
            Self::Shape(_) | Self::Input(_) => 2,
            _ if self.out_of_memory().is_some() => 3,
            _ => 1,
        }
    }
}

fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

impl From<plimsoll_autograd::GraphFreed> for Error {
    fn from(_: plimsoll_autograd::GraphFreed) -> Self {
        Self::GraphFreed
    }
}
