//! For an owner that can give blocks up: which ones to free so that a request needs no call to the
//! source and no move. At the limit, those cost more than the freeing does.

use super::{Heap, Id};

impl Heap {
    /// Whether `size` can be had with no page released and no block moved.
    pub fn has_vacancy(&mut self, size: usize) -> bool {
        self.settle();
        let mut holes = self.layout.holes_of_at_least(size);
        holes.any(|hole| self.can_back(hole, size))
            || (self.pages.is_none() && self.page_ceiling(size) <= self.unreserved())
    }

    /// The addresses of the neighbouring blocks, lowest in total price, whose freeing makes one.
    pub fn cheapest_vacancy(
        &mut self,
        size: usize,
        price: impl Fn(usize) -> Option<f64>,
    ) -> Option<Vec<usize>> {
        self.settle();
        let mut best: Option<(f64, Vec<usize>)> = None;
        for &region in &self.regions {
            let priced = |id: Id| {
                Some(&self.layout[id]).and_then(|chunk| {
                    if chunk.is_hole() {
                        Some(0.0)
                    } else {
                        price(chunk.start)
                    }
                })
            };
            let chunks: Vec<_> = self
                .layout
                .following(region)
                .map(|id| (id, priced(id)))
                .collect();
            for run in chunks.split(|(_, price)| price.is_none()) {
                // Sums from the front, so that a window's price is one subtraction.
                let mut totals = vec![0.0];
                totals.extend(run.iter().scan(0.0, |total, (_, price)| {
                    *total += price.unwrap_or_default();
                    Some(*total)
                }));
                for (first, &(front, _)) in run.iter().enumerate() {
                    let start = self.layout[front].start;
                    let last = run.partition_point(|&(id, _)| {
                        self.layout[id].end() < start.saturating_add(size)
                    });
                    let Some(total) = totals.get(last + 1).map(|total| total - totals[first])
                    else {
                        break;
                    };
                    if best.as_ref().is_none_or(|(least, _)| total < *least)
                        && self.can_back(front, size)
                    {
                        let blocks = run[first..=last]
                            .iter()
                            .map(|&(id, _)| &self.layout[id])
                            .filter(|chunk| chunk.is_block());
                        best = Some((total, blocks.map(|block| block.start).collect()));
                    }
                }
            }
        }
        best.map(|(_, blocks)| blocks)
    }

    fn can_back(&self, front: Id, size: usize) -> bool {
        self.missing_bytes(self.front_of(front, size)) <= self.unreserved()
    }
}
