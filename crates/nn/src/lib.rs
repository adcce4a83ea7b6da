//! Plimsoll's layers, losses and weight files.
