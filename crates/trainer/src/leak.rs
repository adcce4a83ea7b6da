use plimsoll_tensor::{Device, Memory, Usage, notice, size};

/// Rises, with no fall between them, that make a leak.
const RISES: u32 = 8;

/// Watches the tensors that outlive each step. Left unsaid, their growth would only show as a
/// micro-batch that shrinks, or an offload file that grows, for no reason.
#[derive(Debug, Default)]
pub(crate) struct LeakWatch {
    /// The bytes held at the last fall, and after the last step.
    held: Option<(usize, usize)>,
    rises: u32,
}

impl LeakWatch {
    pub(crate) fn after_step(&mut self, device: &Device) {
        let now =
            Memory(device).bytes_of(Usage::Activations) + Memory(device).bytes_of(Usage::Gradients);
        let Some((lowest, last)) = self.held.filter(|&(_, last)| now >= last) else {
            *self = Self {
                held: Some((now, now)),
                rises: 0,
            };
            return;
        };
        self.held = Some((lowest, now));
        self.rises = self.rises.saturating_add(u32::from(now > last));
        if now > last && self.rises == RISES {
            notice!(
                warn,
                leaked_bytes = now - lowest,
                "memory leak: the tensors kept between steps have grown steadily, by {} so far; \
                 keep numbers from item() or the step's report, not tensors",
                size(now - lowest)
            );
        }
    }

    /// The growth so far, once it counts as a leak; otherwise 0.
    pub(crate) fn leaked_bytes(&self) -> usize {
        self.held
            .filter(|_| self.rises >= RISES)
            .map_or(0, |(lowest, last)| last - lowest)
    }
}
