//! Which pages of an address range have memory behind them.

use std::iter::from_fn;
use std::ops::Range;

/// A bit for each page, as far as the highest that was ever mapped. All arguments are addresses.
pub struct PageMap {
    base: usize,
    page_bits: u32,
    words: Vec<u64>,
    /// The lowest address that is not mapped.
    first_gap: usize,
}

impl PageMap {
    pub fn new(base: usize, page_size: usize) -> Self {
        Self {
            base,
            page_bits: page_size.ilog2(),
            words: Vec::new(),
            first_gap: base,
        }
    }

    /// The same memory, counted in smaller pages.
    pub fn subdivided(&self, page_size: usize) -> Self {
        let mut finer = Self::new(self.base, page_size);
        for run in self.mapped(self.base..self.address(self.words.len() * 64)) {
            finer.set(run, true);
        }
        finer
    }

    /// Marks every page that `range` touches.
    pub fn set(&mut self, range: Range<usize>, mapped: bool) {
        let pages = self.pages(range);
        if self.words.len() * 64 < pages.end {
            self.words.resize(pages.end.div_ceil(64), 0);
        }
        for page in pages.clone() {
            let word = &mut self.words[page / 64];
            *word = *word & !(1 << (page % 64)) | u64::from(mapped) << (page % 64);
        }
        if self.address(pages.start) <= self.first_gap {
            self.first_gap = self.address(self.find(pages.start..usize::MAX, false));
        }
    }

    #[inline]
    pub fn covers(&self, range: Range<usize>) -> bool {
        range.end <= self.first_gap || self.covers_past_a_gap(range)
    }

    fn covers_past_a_gap(&self, range: Range<usize>) -> bool {
        let pages = self.pages(range);
        self.find(pages.clone(), false) == pages.end
    }

    /// The runs of mapped pages among those that `range` touches.
    pub fn mapped(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.runs(range, true)
    }

    /// The runs of unmapped pages among those that `range` touches.
    pub fn missing(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.runs(range, false)
    }

    fn runs(&self, range: Range<usize>, mapped: bool) -> impl Iterator<Item = Range<usize>> {
        let mut pages = self.pages(range);
        from_fn(move || {
            let first = self.find(pages.clone(), mapped);
            pages.start = self.find(first..pages.end, !mapped);
            (first < pages.end).then(|| self.address(first)..self.address(pages.start))
        })
    }

    /// The first of `pages` that is in the given state, or their end.
    fn find(&self, pages: Range<usize>, mapped: bool) -> usize {
        let mut page = pages.start;
        while page < pages.end {
            let Some(&word) = self.words.get(page / 64) else {
                return if mapped { pages.end } else { page };
            };
            let matches = (if mapped { word } else { !word }) >> (page % 64);
            if matches != 0 {
                return pages.end.min(page + matches.trailing_zeros() as usize);
            }
            page = (page / 64 + 1) * 64;
        }
        pages.end
    }

    fn pages(&self, range: Range<usize>) -> Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        let page_of = |address: usize| (address - self.base) >> self.page_bits;
        page_of(range.start)..page_of(range.end - 1) + 1
    }

    fn address(&self, page: usize) -> usize {
        self.base + (page << self.page_bits)
    }
}
